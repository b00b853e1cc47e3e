import shutil

import nibabel
import numpy as np
import openpyxl
import pytest

from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.cohort.labels import check_classes
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.study import Case, Covariates
from flwr_cardio.data.tables.reader import read_table
from flwr_cardio.errors import DataError
from tools.support.exports import cine_datasets, save


@pytest.fixture
def export(tmp_path, pixels):
    for seed, patient in enumerate(["007", "7", "B2"]):
        save(cine_datasets(pixels(3, 1, seed), patient, PatientAge="050Y"), tmp_path / f"export/scan{seed}")
    return tmp_path / "export"


def with_sheet(export, text):
    sheet = export.parent / "labels.csv"
    sheet.write_bytes(text.encode())
    return open_cohort(export, ReadingOptions(labels=sheet))


@pytest.mark.parametrize(
    "text",
    [
        "id,size\n007,1\nB,x y\n",
        "\ufeffid;size\r\n007;1\r\n;\r\n\r\nB;x y",
        "sep=\t\nid\tsize\t\r007\t1\t\rB\tx y\t\r",
        'Our patients, 2024\n\n"id" ; "size"\n="007"; 1\nid;size\nB ;x\N{NO-BREAK SPACE}y\n',
        ",,\n,id,size\n,007,1\n,B,x y\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert read_table(tmp_path / "t.csv").to_dict("list") == {"id": ["007", "B"], "size": ["1", "x y"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        ("id,name\n1,Jos\xe9".encode("cp1252"), "CSV UTF-8"),
        (b"id,size\n1,2\n2,3\n3,1,5\n", "Row 4 of t.csv has more cells"),
        (b'id,size\n1,"2\n', "well-formed"),
        (b"id,id\n1,2\n", "two columns named `id`"),
        (b"PK\3\4", "not an Excel workbook"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(DataError, match=message):
        read_table(tmp_path / "t.csv")


def test_a_sheet_gives_labels_and_covariates(export):
    cohort = with_sheet(
        export,
        "Patient ID;Diagnosis;Sex;Height (m);Weight\n007;DCM;female;1,62;70 kg\n7;dcm;M;;n/a\nb2;NOR;;tall;\n9;NOR;;;",
    )
    assert [(case.patient, case.label, case.covariates) for case in cohort.cases] == [
        ("007", "DCM", Covariates(50, "F", 162, 70)),
        ("7", "DCM", Covariates(50, "M")),
        ("B2", "NOR", Covariates(50)),
    ]
    assert "`tall` in row 4" in cohort.warnings[0]
    assert "match no study: 5 (9)" in cohort.warnings[1]


def test_contradictory_rows_are_named_and_give_no_label(export):
    first, second, _ = with_sheet(export, "patient,label\n007,DCM\n7,NOR\n007,HCM\n7,NOR\n").cases
    assert (first.label, second.label) == (None, "NOR")
    assert "row 2 of labels.csv (007 DCM), row 4 of labels.csv (007 HCM)" in first.warnings[0]


def test_lost_leading_zeros_are_pointed_out_and_not_guessed(export):
    cohort = with_sheet(export, "patient,label\n07,DCM\n")
    assert [case.label for case in cohort.cases] == [None] * 3
    assert "Leading zeros count" in cohort.warnings[0]


def test_leading_zeros_are_restored_where_only_one_patient_fits(export):
    assert [case.label for case in with_sheet(export, "patient,label\n7,DCM\n").cases] == [None, "DCM", None]
    shutil.rmtree(export / "scan1")
    assert [case.label for case in with_sheet(export, "patient,label\n7,DCM\n").cases] == ["DCM", None]


@pytest.mark.parametrize("headings", ["Group,Dx", "label,Disease", "Class,group", "Group,Final diagnosis"])
def test_a_split_is_never_the_diagnosis(export, headings):
    rows = "007,train,DCM\n7,Test,NOR\nB2,val,NOR\n"
    assert [case.label for case in with_sheet(export, f"id,{headings}\n{rows}").cases] == ["DCM", "NOR", "NOR"]
    with pytest.raises(DataError, match=r"divides training from testing.*Outcome"):
        with_sheet(export, f"id,{headings.split(',')[0]},Outcome\n{rows}")


@pytest.mark.parametrize("parts", ["train test excluded", "derivation validation derivation"])
def test_nor_is_a_split_in_other_words(export, parts):
    rows = "".join(f"{name},{part}\n" for name, part in zip(["007", "7", "B2"], parts.split(), strict=True))
    with pytest.raises(DataError, match="divides training from testing"):
        with_sheet(export, f"id,group\n{rows}")


def test_a_minus_beside_a_plus_is_a_class(export):
    assert [case.label for case in with_sheet(export, "id,label\n007,-\n7,++\nB2,?\n").cases] == ["-", "++", None]


def test_a_sheet_and_info_files_never_mix(tmp_path, pixels):
    for seed, name in enumerate("abc"):
        (folder := tmp_path / "export" / name).mkdir(parents=True)
        nibabel.Nifti1Image(pixels(seed=seed).T, np.diag([2, 2, 8, 1])).to_filename(folder / "cine.nii")
        (folder / "Info.cfg").write_text("Group: DCM")
    assert [case.label for case in with_sheet(tmp_path / "export", "id,label\na,ill\nb,\n").cases] == [
        "ill",
        None,
        None,
    ]
    assert [case.label for case in with_sheet(tmp_path / "export", "id,age\na,50\n").cases] == ["DCM"] * 3


def test_a_measurement_is_refused_as_a_label_and_grades_are_not():
    def cases(labels):
        return [Case(str(number), str(number), None, label) for number, label in enumerate(labels)]

    check_classes(cases([str(number % 8) for number in range(80)]))
    for labels in ([str(10 + n % 72) for n in range(800)], [f"{n},5%" for n in range(8)]):
        with pytest.raises(DataError, match="predict the number"):
            check_classes(cases(labels))
    with pytest.raises(DataError, match="few diagnoses"):
        check_classes(cases([f"note {number}" for number in range(30)]))


def test_uk_biobank_archives_with_their_own_manifests(tmp_path, pixels):
    for seed, name in enumerate(["1000001_20209_2_0", "1000001_20209_3_0", "1000002_20209_2_0"]):
        save(cine_datasets(pixels(3, 1, seed), f"Z{seed}"), tmp_path / name)
        (tmp_path / name / "manifest.csv").write_text("filename,patientid,date,aet,host\na,Z,Jul 4, 2024,b,c\n")
        shutil.make_archive(tmp_path / "export" / name, "zip", tmp_path / name)
    (tmp_path / "export/labels.csv").write_text("eid,diagnosis\n1000001,NOR\n1000002,DCM\n")
    cohort = open_cohort(tmp_path / "export")
    assert [(c.patient, c.label) for c in cohort.cases] == [("1000001", "NOR"), ("1000001", "NOR"), ("Z2", "DCM")]
    assert [item.path.rpartition("/")[2] for item in cohort.set_aside] == ["manifest.csv"] * 3


def test_a_broken_manifest_of_ours_stops_the_reading(export):
    (export / "manifest.csv").write_text("path,patient\nscan0,Doe, J\n")
    with pytest.raises(DataError, match="more cells"):
        open_cohort(export)


def test_a_workbook_is_read_as_it_is_shown(export):
    book = openpyxl.Workbook()
    book.active.append(["Notes", "on this export"])
    sheet = book.create_sheet()
    for row in (["Cohort"], [], ["patient", "label", "height"], [7, 1, 170.5], [7, 0.0]):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(export / "labels.xlsx")
    cases = open_cohort(export, ReadingOptions(labels=export / "labels.xlsx")).cases
    assert [(case.label, case.covariates.height_cm) for case in cases] == [("1", 170.5), ("0", None), (None, None)]


def test_every_sheet_and_row_of_a_workbook_is_used_or_named(export):
    book = openpyxl.Workbook()
    book.active.append(["Notes", "on this export"])
    for year, rows in {"2023": [["007", "DCM"]], "2024": [["B2", "dcm"], ["C3", "NOR"]]}.items():
        sheet = book.create_sheet(year)
        for row in (["patient", "label"], *rows):
            sheet.append(row)
    book.save(export / "labels.xlsx")
    cohort = open_cohort(export, ReadingOptions(labels=export / "labels.xlsx"))
    assert [case.label for case in cohort.cases] == ["DCM", None, "DCM"]
    assert ["`Sheet`" in cohort.warnings[0], "`2024` that match no study: 3 (C3)" in cohort.warnings[1]] == [True] * 2


def test_a_label_that_was_cut_short_is_no_class(export):
    cases = with_sheet(export, "id,label,age\n007,DCM,50\n7,NOR\nB2,DC").cases
    assert [case.label for case in cases] == ["DCM", "NOR", None]


def test_a_manifest_is_found_and_names_folders_or_files(export):
    file = min((export / "scan2").iterdir()).name
    (export / "manifest.csv").write_text(f"path,patient,label\nscan0/,x,A\n.\\scan1,x,A\nscan2/{file},y,B\ngone,z,B")
    cohort = open_cohort(export)
    assert [(case.id, case.patient, case.label) for case in cohort.cases] == [
        ("x_1", "x", "A"),
        ("x_2", "x", "A"),
        ("y", "y", "B"),
    ]
    assert ["match no study: 5 " in warning for warning in cohort.warnings] == [True]


def test_a_sheet_without_a_key_column_is_refused(export):
    with pytest.raises(DataError, match="its columns are: who, what"):
        with_sheet(export, "who,what\n007,DCM\n")


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        ("amyloid/a amyloid/b sarcoid/c", ["amyloid", "amyloid", "sarcoid"]),
        ("train/NOR/a test/DCM/b train/DCM/c", ["NOR", "DCM", "DCM"]),
        ("leeds/a leeds/b london/c", [None] * 3),
        ("leeds/amyloid/a leeds/other/b london/other/c", ["amyloid", "other", "other"]),
        ("site_a/a site_a/b site_b/c", [None] * 3),
        ("smith/cine jones/cine brown/stack", [None] * 3),
    ],
)
def test_only_folders_that_look_like_classes_give_labels(tmp_path, pixels, folders, labels):
    for seed, folder in enumerate(folders.split()):
        save(cine_datasets(pixels(3, 1, seed), f"P{seed}"), tmp_path / folder)
    assert [case.label for case in open_cohort(tmp_path).cases] == labels


def test_a_sheet_at_the_top_outranks_folders_and_a_manifest_makes_any_folder_a_class(tmp_path, pixels):
    for seed, folder in enumerate(["apple/a", "apple/b", "pear/c"]):
        save(cine_datasets(pixels(3, 1, seed), f"P{seed}"), tmp_path / folder)
    assert "apple, pear name no known condition" in open_cohort(tmp_path).warnings[0]
    (tmp_path / "manifest.csv").write_text("path,label\napple,red\npear,green\n")
    assert [case.label for case in open_cohort(tmp_path).cases] == ["red", "red", "green"]
    (tmp_path / "manifest.csv").unlink()
    (tmp_path / "pear").rename(tmp_path / "normal")
    (tmp_path / "labels.csv").write_text("id,label\nP0,DCM\nP1,NOR\nP2,HCM\n")
    assert [case.label for case in open_cohort(tmp_path).cases] == ["DCM", "NOR", "HCM"]
