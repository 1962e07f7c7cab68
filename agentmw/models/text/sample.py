"""A made-up conversation with an agent's usual kinds of text, on which int8 layers are calibrated.

It has only users' and assistants' turns, which every chat template takes.
"""

from agentmw.messages import Message

_TURNS = [
    """# Library assistant

You help the members of a town library. Confirm who the member is before you change anything.

## Rules
- A loan lasts 21 days, and can be renewed twice unless someone else has reserved the book.
- You should make only one tool call at a time, and must not invent information.
- If a request is outside these rules (e.g. waiving a fine over $10), say so politely.

Tools:
search_catalogue(query=string): Search for books by title, author or subject.
list_loans(card_number=string): List the books that a member has borrowed, with their due dates.
renew_loan(loan_id=string): Extend a loan. Returns the new due date, or an error if it is reserved.

Hello! I'm going away and can't return my book in time. My card is 48213.""",
    '[list_loans(card_number="48213")]',
    """Result: {"name": "Maria Okafor", "loans": [{"loan_id": "L-907", "title": "The Voyage of the Beagle",
"due": "2024-04-12", "fine": 0.5, "reserved": false}]}""",
    "You have one loan, which is due on April 12. Shall I renew it?",
    "Yes, please do. Also, what is it about? I haven't had time to start it.",
    '{"name": "renew_loan", "arguments": {"loan_id": "L-907"}}',
    "Result: Renewed until 2024-05-03.",
    """Thank you, Maria. I renewed **The Voyage of the Beagle** until May 3, 2024.

Darwin's book describes five years at sea, during which he studied the rocks, plants and animals of South
America. Is there anything else I can do for you today?""",
    "How would I add up the late days in Python?",
    """```python
def days_late(loans, today):
    return sum(max(0, (today - loan["due"]).days) for loan in loans)
```""",
    "Great, thanks. Now I'd like something in French, maybe « Le Petit Prince ».",
    '[search_catalogue(query="Le Petit Prince")]',
    "Result: Error: no copies are available.",
]
SAMPLE: list[Message] = [
    {"role": "assistant" if at % 2 else "user", "content": text} for at, text in enumerate(_TURNS)
]
