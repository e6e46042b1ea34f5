import re

import pandas as pd

from benchmarks.simulated_marks import simulate_marks
from monai_dbt.metrics import compare
from monai_dbt.reporting.tables import as_text, latex_table, markdown_table, verdict

TABLE = pd.DataFrame({"name": ["a_b", "[1] 5% | <b>"], "0.5": [0.5, 0.12345], "p": [None, 0.0004]})


def test_markdown_is_in_percent_with_markup_escaped():
    assert markdown_table(as_text(TABLE), "Caption").splitlines()[2:] == [
        "|                  | 0.5 FP |      p |",
        "| ---------------- | -----: | -----: |",
        "| a_b              |   50.0 |        |",
        r"| \[1\] 5% \| \<b> |   12.3 | <0.001 |",
    ]


def test_latex_escapes_names_and_folds_intervals_in():
    latex = latex_table(as_text(TABLE.assign(**{"0.5_low": 0.1, "0.5_high": 0.9})), "In %")
    assert r"\caption{In \%}" in latex and r"a\_b & 50.0 (10.0 to 90.0) &  \\" in latex
    assert r"{[}1] 5\% \textbar{} \textless{}b\textgreater{} & 12.3" in latex


def test_the_verdict_is_one_sentence_that_follows_the_test():
    dataset = simulate_marks(60, 0)[0]
    good, poor = (simulate_marks(60, 0, skill=skill)[1] for skill in (2, 0))

    def said(**results):
        return verdict(compare(dataset, results, bootstrap=200))

    assert re.fullmatch(
        r"On these cases, B finds fewer lesions than A: .* lower \(95% interval -.* to -.*, p = 0\.010\)\.",
        said(A=good, B=poor),
    )
    assert said(A=good, B=good).startswith("On these cases, there is no clear difference between B and A")
    assert said(A=poor, B=good, C=poor, D=good) == (
        "Compared with A, the mean sensitivity is higher for B and D; not clearly different for C."
    )
