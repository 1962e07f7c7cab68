from agentmw.cli.app import main

main()
