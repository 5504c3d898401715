import json

from tests.folding.cases import CASES, CASES_JSON

# JSON text goes both ways, as it does to a real page: Playwright's own encoding drops a member named `__proto__`.
FOLD = """async (text) => {
  const { Folder } = await import("/js/folding.js");
  const asGiven = ({ role, kind, text, messageId, entries, toolCall, approval }) =>
    ({ role, kind, text, messageId, entries, toolCall, approval });
  const fold = ({ entries }) => {
    const folder = new Folder();
    const messages = new Set(entries.map(({ source, update }) => folder.addEntry(source, update)));
    return [...messages].filter(Boolean).map(asGiven);
  };
  return JSON.stringify(Object.values(JSON.parse(text)).map(fold));
}"""


async def test_the_console_folds_as_the_daemon_does(page):
    folded = json.loads(await page.evaluate(FOLD, CASES_JSON))
    for (name, case), messages in zip(CASES.items(), folded, strict=True):
        assert messages == case["messages"], name
