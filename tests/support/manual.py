"""The configs that the manual shows, as the text that a reader would copy."""

import re

from support.workspace import PROJECT


def configs_in(page):
    """By the heading above each."""
    sections = re.split(r"^#{1,3} (.+)\n", (PROJECT / "docs" / page).read_text(), flags=re.MULTILINE)[1:]
    found = [
        (heading, config)
        for heading, text in zip(sections[::2], sections[1::2], strict=True)
        for config in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)
    ]
    assert len(dict(found)) == len(found), "each config needs a heading of its own"
    return dict(found)


def follow(workspace, text):
    """Reads the config as a run does, which `yaml.safe_load` does not."""
    from cubetally.config.document import read_config

    path = workspace.folder / "config.yaml"
    path.write_text(text)
    workspace.tally(read_config(path))
