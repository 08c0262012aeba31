import pytest
from hypothesis import given
from hypothesis import strategies as st

from medrot import InputError
from medrot.io import Case, read_cohort
from medrot.io.cohort import split_fold
from medrot.io.discovery import find_scans
from medrot.io.files import write_csv

ROWS = [
    ["case", "patient", "image", "label", "fold"],
    ["007", "Ü 1", "a/i.nii", "a/l.nii", "0"],
    ["b", "2", "b.nii", "", "1"],
]


@given(
    separator=st.sampled_from([",", ";", "\t", ", "]),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    title=st.sampled_from(["", "\ufeff", "Liver study, 2nd try; case list\n\n", "sep=;\n"]),
    header=st.sampled_from([str.lower, str.upper, str.title]),
    quote=st.sampled_from(["{}", '"{}"', "{} "]),
    windows=st.booleans(),
    trailing=st.integers(0, 2),
)
def test_spreadsheet_forms_give_the_clean_table(
    tmp_path_factory, separator, newline, title, header, quote, windows, trailing
):
    rows = [list(map(header, ROWS[0])), *ROWS[1:], [""] * 5]
    text = title + newline.join(separator.join(map(quote.format, row + [""] * trailing)) for row in rows)
    folder = tmp_path_factory.mktemp("table")
    (folder / "t.csv").write_bytes((text.replace("/", "\\") if windows else text).encode())
    assert read_cohort(folder / "t.csv") == [
        Case("007", "Ü 1", folder / "a/i.nii", folder / "a/l.nii", 0),
        Case("b", "2", folder / "b.nii", None, 1),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "no header row"),
        (b"case,image\n", "no cases"),
        (b"case,image\na,a.nii\nA,b.nii", "line 3: case 'A' appears twice"),
        (b"case,image\n../up,a.nii", "cannot name a folder"),
        (b"case,image\na,", "line 2: the image is missing"),
        (b"case,image,Image\na,b,c", "two columns"),
        (b"case,image\na,b,c.nii", "more cells"),
        (b"case,image,fold\na,a.nii,1.5", "not a whole number"),
        ("case,image\né,a.nii".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_bad_tables_name_the_cause(tmp_path, text, cause):
    (tmp_path / "t.csv").write_bytes(text)
    with pytest.raises(InputError, match=cause):
        read_cohort(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("other", "fold", "cause"),
    [
        (Case("b", "P1", fold=1), 0, "one fold"),
        (Case("b", "p2"), 0, "no fold for case b"),
        (Case("b", "p2", fold=1), 5, r"\[0, 1\]"),
    ],
)
def test_unsound_folds_are_refused(other, fold, cause):
    with pytest.raises(InputError, match=cause):
        split_fold([Case("a", "p1", fold=0), other], fold)


def test_scans_with_one_file_name_get_different_cases(tmp_path):
    files = ["x/p1/ct.nii.gz", "y/p1/ct.nii.gz", "x/p2/CT.nii", "other.nii", "other.nii"]
    assert [case.name for case in find_scans([tmp_path / file for file in files])] == [
        "x_p1_ct",
        "y_p1_ct",
        "p2_CT",
        "other",
    ]
    with pytest.raises(InputError, match="both be case"):
        find_scans([tmp_path / "a.nii", tmp_path / "a.nii.gz"])


def test_id_columns_count_unless_the_plain_name_is_there_too(tmp_path):
    (tmp_path / "t.csv").write_text("case,case_id,Patient ID,image\na,17,p1,a.nii")
    assert read_cohort(tmp_path / "t.csv") == [Case("a", "p1", tmp_path / "a.nii")]


def test_text_never_becomes_a_formula(tmp_path):
    write_csv(tmp_path / "t.csv", [{"case": "=1+1", "number": -1.5}])
    assert (tmp_path / "t.csv").read_text().split() == ["case,number", "'=1+1,-1.5"]
