"""What the words in a table's pathology column mean."""

import re

CANCER, OTHER, UNKNOWN, EMPTY = "cancer", "other", "unknown", "empty"
_WHOLE_CELLS = {
    **dict.fromkeys(("m", "c", "positive", "pos", "yes", "y", "true"), CANCER),
    **dict.fromkeys(("b", "n", "neg", "no", "false", "actionable"), OTHER),
    **dict.fromkeys(("", "na", "n a", "nan", "null", "none"), EMPTY),
}
_MEANINGS = (  # Each phrase is taken out of the cell in turn, so "no cancer" must come before "cancer".
    (None, r"triple negative|no special type|without callback"),
    (OTHER, r"(?:no|non|not|negative for|no evidence of) ?(?:malignan\w+|cancer\w*|carcinoma)"),
    (OTHER, r"lobular carcinoma in situ|lcis"),
    (CANCER, r"malign(?:ant|ancy|e|o|a)?|cancer(?:ous)?|\w*(?:carcinoma|sarcoma|lymphoma)|dcis|idc|ilc|b5[a-d]?"),
    (OTHER, r"benign[eoa]?|normal|negative|healthy|b[123]|high risk|fibroadenoma|cysts?|papilloma|hamartoma|lipoma"),
    (OTHER, r"radial scar|fat necrosis|fibrocystic|fibrosis|adenosis|hyperplasia|adh|alh|pash|lymph node"),
    (None, r"invasive|infiltrating|ductal|lobular|mucinous|tubular|papillary|medullary|metaplastic|in situ|nst|nos"),
    (None, r"atypical|sclerosing|intraductal|changes?|breast|lesion|mass|tumou?r|biopsy|proven|and|with"),
    (None, r"(?:grade ?|g)(?:[123]|i{1,3})|(?:low|intermediate|high) grade"),
)


def read_pathology(cell: str) -> str:
    """What a cell says: ``CANCER``, ``OTHER``, ``EMPTY`` or ``UNKNOWN``.

    Every word must be known and all must agree, so that "probably benign" and "rule out carcinoma" are not guessed at.
    """
    text = re.sub(r"(?:[^\w?]|_)+", " ", cell.lower()).strip()
    if text in _WHOLE_CELLS:
        return _WHOLE_CELLS[text]
    said = set()
    for meaning, phrases in _MEANINGS:
        text, count = re.subn(rf"\b(?:{phrases})\b", "", text)
        if count and meaning:
            said.add(meaning)
    return said.pop() if len(said) == 1 and not text.strip() else UNKNOWN
