import pytest


@pytest.fixture(scope="session")
def novice(tmp_path_factory):
    """A model that has just learned the form of the trail's replies, and picks its boxes at random."""
    from agentmw.models import weights
    from agentmw.models.text.template import Template
    from agentmw.train import Settings
    from agentmw.train.engine import loop, trainable
    from benchmarks.appo_task import demonstration, examples_of
    from benchmarks.scratch import make_model, texts_of

    folder, episodes = tmp_path_factory.mktemp("novice"), [demonstration(seed) for seed in range(160)]
    texts = [text for episode in episodes for text in texts_of(episode)]
    blank = make_model(folder / "blank", texts, width=32, layers=1, heads=2, context=128)
    template = Template(weights.load_tokenizer(blank))
    settings = Settings(full_weights=True, batch_size=1, learning_rate=2e-2, checkpoint_every=1000)
    recipe = loop.Imitation([examples_of(episode, template) for episode in episodes], settings)
    model = trainable.load_base(blank, settings)
    loop.train(model, template.tokenizer, recipe, settings, folder / "novice", base=blank)
    return str(folder / "novice")


@pytest.fixture
def seen(monkeypatch):
    """Each call for rollouts, with what it was asked and gave."""
    from agentmw.train.rollouts.environments import EnvRollouts

    calls = {"sample": [], "branch": []}
    for name, found in calls.items():
        original = getattr(EnvRollouts, name)

        def spy(self, asked, original=original, found=found, **options):
            found.append((asked, original(self, asked, **options)))
            return found[-1][1]

        monkeypatch.setattr(EnvRollouts, name, spy)
    return calls
