import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mutual_info_score

from monai_dbt.core.errors import InputError
from monai_dbt.detectors.featureless import Blend, Kind, KnowledgeBase, KnownRegions, StageTwo


def known(kinds, patients, seed=0):
    images = np.random.default_rng(seed).integers(256, size=(len(kinds), 8, 8), dtype=np.uint8)
    keys = np.array(patients)
    return KnownRegions(images, np.array(kinds), keys, keys, np.zeros((len(kinds), 4)), keys, np.ones_like(keys))


def base(regions, scheme="A"):
    return KnowledgeBase(regions, StageTwo(scheme=scheme, pixels=8, picture="grey", bins=4))


KNOWN = known([0, 1, 2, 1] * 3, np.repeat([1, 2, 3], 4))


@pytest.mark.parametrize(("scheme", "negatives"), [("A", [1]), ("B", [2]), ("C", [1, 2])])
def test_the_index_is_equation_4_over_the_other_patients(scheme, negatives):
    query = KNOWN.images[4]
    information = np.array([mutual_info_score(query.ravel() // 64, each.ravel() // 64) for each in KNOWN.images])
    others = KNOWN.patients != 2
    expected = (
        information[others & (KNOWN.kinds == 0)].mean() - information[others & np.isin(KNOWN.kinds, negatives)].mean()
    )
    assert base(KNOWN, scheme).decision_index(query[None], 2) == pytest.approx([expected])


def test_the_most_similar_region_is_the_same_picture_unless_it_is_her_own():
    similar, information = base(KNOWN).most_similar(KNOWN.images[4], patient=9, count=3)
    assert np.array_equal(similar.images[0], KNOWN.images[4]) and similar.kinds.tolist() == [0, 0, 0, 1, 1, 1]
    assert (np.diff(information.reshape(2, 3)) <= 0).all()
    assert set(base(KNOWN).most_similar(KNOWN.images[4], patient=2, count=99)[0].patients) == {1, 3}


@pytest.mark.parametrize(
    ("lacking", "scheme", "words"),
    [(Kind.MASS, "A", "masses"), (Kind.FALSE, "A", "false candidates"), (Kind.NORMAL, "C", "normal regions")],
)
@pytest.mark.parametrize("spared", [0, 1])
def test_each_kind_must_come_from_two_patients(lacking, scheme, words, spared):
    with pytest.raises(InputError, match=f"has {spared}, with {words}"):
        base(KNOWN[(KNOWN.kinds != lacking) | (KNOWN.patients == spared)], scheme)


def test_extending_adds_new_volumes_and_replaces_known_ones():
    extended = base(KNOWN).extended(known([0, 1], [3, 4], seed=1))
    assert extended.known.volumes.tolist() == [1] * 4 + [2] * 4 + [3, 4]


def test_the_blend_recovers_the_weights_that_made_the_data():
    rng = np.random.default_rng(0)
    truth = Blend(weights={"first_score": 0.7, "decision_index": 50, "calm": -1}, bias=-5)
    cues = pd.DataFrame(rng.normal((5, 0, 0), (2, 0.01, 1), (20_000, 3)), columns=list(truth.weights))
    hits = rng.random(20_000) < 1 / (1 + np.exp(5 - cues.to_numpy() @ (0.7, 50, -1)))
    fitted = Blend.fit(cues, hits)
    assert fitted.weights == pytest.approx(truth.weights, rel=0.1)
    assert fitted(cues) == pytest.approx(truth(cues), abs=0.05)
    assert Blend.fit(cues * (1, -1, 1), hits).weights["decision_index"] == 0


def test_the_blend_needs_both_outcomes():
    with pytest.raises(InputError, match="marks that do not"):
        Blend.fit(pd.DataFrame({"first_score": [1, 2, 3]}), np.ones(3, bool))
