import json
import shutil
from datetime import datetime
from pathlib import Path

import highdicom
import numpy as np
import pydicom
import pytest
from PIL import Image, ImageDraw, ImageFont
from pydicom import uid
from pydicom.datadict import DicomDictionary, dictionary_VR, keyword_dict, keyword_for_tag
from pydicom.encaps import encapsulate, generate_frames
from pydicom.fileset import FileSet
from pydicom.sr.codedict import codes
from typer.testing import CliRunner

from flwr_cardio.anonymisation.dicom.lettering import has_lettering
from flwr_cardio.api.deidentify import Options, deidentify
from flwr_cardio.api.simulate import simulate
from flwr_cardio.cli.main import app
from flwr_cardio.data import phantom
from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.study import Covariates
from flwr_cardio.errors import OutputError, SettingsError
from flwr_cardio.settings import Settings
from tools.support.exports import cine_datasets, compress_with_gdcm, save
from tools.support.markers import plant

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value")


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def noise(seed=0, frames=5, slices=4):
    return np.random.default_rng(seed).integers(1, 4000, (frames, slices, 16, 12))


def heart(index=0):
    study = phantom.PhantomSource(phantom.draw_patient(3, index), phantom.draw_scanner(3, 0)).read()
    return (study.images * (1000 / study.images.max())).round(), study.spacing


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def everything(folder):
    return b"".join(bytes(path) + content for path, content in contents(folder).items())


def headers(folder):
    return [pydicom.dcmread(file) for file in sorted(folder.rglob("*.dcm"))]


def studies(folder):
    """What each patient's studies hold, whatever they are called."""
    cases = open_cohort(folder, any_view=True).cases
    own = ({(c.source.fingerprint(), c.label, c.view) for c in cases if c.patient == case.patient} for case in cases)
    return set(map(frozenset, own))


@pytest.mark.parametrize("options", [Options(), Options(shift_dates=False, keep_characteristics=True)])
@pytest.mark.parametrize(
    "syntax",
    [
        uid.ExplicitVRLittleEndian,
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
        uid.DeflatedExplicitVRLittleEndian,
    ],
)
def test_no_marker_survives_in_bytes_or_paths(source, out, syntax, options):
    (dataset,) = cine_datasets(noise(frames=1, slices=1))
    markers = plant(dataset)
    dataset.file_meta.TransferSyntaxUID = syntax
    (file := source / markers["folder name"].decode() / markers["file name"].decode()).parent.mkdir(parents=True)
    dataset.save_as(file, enforce_file_format=True)
    before = contents(source)
    assert syntax.is_deflated or all(marker in everything(source) for marker in markers.values())

    assert deidentify(source, out, options).written == 1
    assert [place for place, marker in markers.items() if marker in everything(out)] == []
    (copy,) = headers(out)
    assert np.array_equal(copy.pixel_array, pydicom.dcmread(file).pixel_array)
    assert (copy.TriggerTime, copy.ImagePositionPatient) == (dataset.TriggerTime, dataset.ImagePositionPatient)
    methods = {code.CodeValue: code.CodeMeaning for code in copy.DeidentificationMethodCodeSequence}
    assert set(methods) == {"113100", "113105", "113107" if options.shift_dates else "113108"}
    assert methods.items() <= {code.value: code.meaning for code in codes.CID7050.concepts.values()}.items()
    assert contents(source) == before


@pytest.mark.parametrize("syntax", [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless])
def test_compressed_pixels_stay_and_their_comments_go(source, out, syntax):
    images = heart()[0][:1, :1]
    (file,) = save(cine_datasets(images), source)
    compress_with_gdcm(file, syntax)
    if syntax != uid.RLELossless:
        dataset = pydicom.dcmread(file)
        (stream,) = generate_frames(dataset.PixelData, number_of_frames=1)
        at, note = (45, b"\xff\x64\0\x0a\0\1MARKER") if syntax == uid.JPEG2000Lossless else (2, b"\xff\xfe\0\x08MARKER")
        dataset.PixelData = encapsulate([stream[:at] + note + stream[at:]])
        dataset.save_as(file)
    deidentify(source, out)
    assert b"MARKER" not in everything(out)
    assert np.array_equal(headers(out)[0].pixel_array, images[0, 0])


def test_a_cd_loses_its_index_and_keeps_its_study(source, out):
    disc = FileSet()
    for dataset in cine_datasets(noise(), PatientName="MARKER^A", StudyTime="101500", StudyID="7"):
        disc.add(dataset)
    disc.write(source)
    result = deidentify(source / "DICOMDIR", out)
    assert b"MARKER" in (source / "DICOMDIR").read_bytes()
    assert b"MARKER" not in everything(out)
    assert [Path(item.path).name for item in result.held_back] == ["DICOMDIR"]
    assert studies(out) == studies(source)


@pytest.mark.parametrize(
    ("creator", "group", "element", "vr"),
    [("Philips Imaging DD 001", 0x2001, 8, "IS"), ("GEMS_ACQU_01", 0x19, 0xD7, "SS")],
)
def test_a_phase_that_only_a_private_tag_gives_still_orders_the_cine(source, out, creator, group, element, vr):
    datasets = cine_datasets(images := noise())
    for number, dataset in enumerate(datasets):
        del dataset.TriggerTime
        dataset.InstanceNumber = number * 7 % 20
        dataset.private_block(group, creator, create=True).add_new(element, vr, number % 5 + 1)
    save(datasets, source)
    deidentify(source, out)
    assert not any(element.is_private for element in headers(out)[0].iterall())
    assert np.array_equal(open_cohort(out).cases[0].source.read().images, images)


def lettered(image, size, value, text="SMITH, Bill 1961"):
    mask = Image.new("L", image.shape[::-1])
    ImageDraw.Draw(mask).text((3, 3), text, 255, ImageFont.load_default(size))
    return (image + (value - image) * (np.asarray(mask) / 255)).round()


@pytest.mark.parametrize("size", [10, 14, 24])
@pytest.mark.parametrize("value", [800, 1000, 4095])
def test_lettering_is_found_and_a_heart_is_not(size, value):
    image = heart()[0][0, 2]
    assert has_lettering(lettered(image, size, value))
    assert has_lettering(np.rot90(lettered(image, size, value)))
    assert not has_lettering(image)
    assert not has_lettering(image.clip(max=value / 8))


def test_digits_without_a_straight_stroke_are_found():
    assert has_lettering(lettered(np.pad(heart()[0][0, 2], (20, 0)), 12, 1000, "0836290"))


def test_files_that_may_show_text_are_held_back_and_listed(source, out):
    images = heart()[0][:7, 2:3]
    images[0, 0] = lettered(images[0, 0], 12, 1000)
    images[1, 0, 5, 5] += 2**15
    datasets = cine_datasets(images, BitsStored=12, HighBit=11)
    datasets[2].BurnedInAnnotation = "YES"
    datasets[3].SOPClassUID = uid.SecondaryCaptureImageStorage
    datasets[4].SOPClassUID = uid.EncapsulatedPDFStorage
    files = save(datasets, source)
    files[5].write_bytes(files[5].read_bytes()[:-100])
    (source / "letter.txt").write_text("Dear Bill")
    result = deidentify(source, out)
    reasons = {Path(item.path): item.reason for item in result.held_back}
    words = ["show text", "overlay", "header says", "Secondary Capture", "PDF", "damaged", "neither DICOM"]
    assert all(word in reasons[file] for word, file in zip(words, [*files[:6], source / "letter.txt"], strict=True))
    assert result.written == len(contents(out)) == 1


def test_dates_shift_for_each_patient_and_intervals_hold(source, out):
    visits = [("A1", "20200301"), ("A1", "20200411"), ("B2", "20200301")]
    for number, (patient, day) in enumerate(visits):
        times = {"StudyDate": day, "StudyTime": "235000", "ContentDate": str(int(day) + 1), "ContentTime": "001000.5"}
        save(
            cine_datasets(
                noise(frames=1, slices=1), patient, SeriesNumber=number, PatientBirthDate="19610203", **times
            ),
            source,
        )
    deidentify(source, out)
    copies = sorted(headers(out), key=lambda copy: copy.SeriesNumber)
    first, second, other = (datetime.strptime(copy.StudyDate, "%Y%m%d") for copy in copies)
    assert (second - first).days == 41
    assert len({first, other, datetime(2020, 3, 1)}) == 3
    assert (copies[0].ContentDate, copies[0].ContentTime) == (copies[0].StudyDate, "082000.500000")
    assert copies[0].PatientID == copies[1].PatientID != copies[2].PatientID
    assert not copies[0].PatientBirthDate


@pytest.mark.parametrize("options", [Options(), Options(shift_dates=False)])
@pytest.mark.parametrize(
    ("patient", "differing"),
    [
        ("000000", {"PerformedProcedureStepID": ("a", "b")}),
        ("", {"PatientWeight": (60, 80)}),
        ("X77", {"PatientBirthDate": ("19500101", "19600101")}),
        ("X77", {"StudyDate": ("20200101", "20210101")}),
    ],
)
def test_examinations_and_people_stay_apart(source, out, patient, differing, options):
    for number in range(2):
        own = {keyword: values[number] for keyword, values in differing.items()}
        datasets = cine_datasets(noise(number), patient, **own)
        for dataset in datasets:
            dataset.StudyInstanceUID = dataset.SeriesInstanceUID = dataset.FrameOfReferenceUID = uid.generate_uid()
        save(datasets, source)
    deidentify(source, out, options)
    assert sum(map(len, studies(source))) == 2
    assert studies(out) == studies(source)


def test_a_description_keeps_its_meaning_but_not_its_words(source, out):
    save(cine_datasets(noise(), SeriesDescription="cine SAX MARKER"), source)
    save(cine_datasets(noise(1, slices=6), SeriesDescription="SAX tagging", SeriesNumber=9), source)
    deidentify(source, out)
    assert {copy.SeriesDescription for copy in headers(out)} == {"cine short-axis", "short-axis flow or tagging"}
    assert studies(out) == studies(source)


def test_contours_still_find_their_images(source, out):
    told = dict.fromkeys(
        ("PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyTime", "StudyID"), ""
    )
    datasets = cine_datasets(noise(), **told)
    save(datasets, source)
    mask = (noise(1)[0] > 2000).astype(np.uint8)
    segment = highdicom.seg.SegmentDescription(1, "LV by MARKER", codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
    names = uid.generate_uid(), 9, uid.generate_uid(), 1, *["MARKER"] * 4
    highdicom.seg.Segmentation(datasets[::5], mask, "BINARY", [segment], *names).save_as(source / "contours")
    deidentify(source, out)
    assert b"MARKER" not in everything(out)
    assert np.array_equal(open_cohort(out).cases[0].source.read().masks[0], 3 * mask)


def test_a_second_run_completes_an_interrupted_one_with_the_same_bytes(source, out, tmp_path, monkeypatch):
    save(cine_datasets(noise()), source)
    deidentify(source, tmp_path / "whole")
    steps, rename = iter(range(7)), Path.replace

    def interrupt(draft, path):
        if next(steps, None) is None:
            raise KeyboardInterrupt
        rename(draft, path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", interrupt)
        with pytest.raises(KeyboardInterrupt):
            deidentify(source, out)
    assert len(contents(out)) == 7
    assert contents(out).items() <= contents(tmp_path / "whole").items()
    deidentify(source, out)
    assert contents(out) == contents(tmp_path / "whole")

    deidentify(source, tmp_path / "other", secret=tmp_path / "another secret")
    assert not {copy.SOPInstanceUID for copy in headers(out)} & {c.SOPInstanceUID for c in headers(tmp_path / "other")}


def test_unsafe_places_are_refused(source, out):
    save(cine_datasets(noise()), source)
    with pytest.raises(OutputError, match="would change"):
        deidentify(source, source / "clean")
    with pytest.raises(SettingsError, match="would leave with the output"):
        deidentify(source, out, secret=out / "key")
    shutil.copytree(source, out)
    with pytest.raises(OutputError, match="not from this export"):
        deidentify(source, out)


def test_a_sheet_is_rewritten_and_the_copy_trains(source, out, tmp_path, command):
    rows = ["Patient ID;Name;Diagnosis;Age", "MARKER99;Absent;sick;50"]
    for index in range(10):
        images, spacing = heart(index)
        sizes = spacing.row, spacing.column, spacing.slices[0]
        datasets = cine_datasets(images, f"MARKER{index}", spacing=sizes, PatientSize=1.7, PatientWeight=70)
        save(datasets, tmp_path / "export" / f"MARKER^{index}")
        rows.append(f"marker{index};Marker;{['sick', 'healthy'][index % 2]};{88 + index}")
    (sheet := tmp_path / "sheet.csv").write_text("\n".join(rows))
    archive = shutil.make_archive(source, "zip", tmp_path / "export")
    done = command("deidentify", archive, out, "--labels", sheet, "--keep-characteristics", "--json")
    assert (json.loads(done.stdout)["sheets"], json.loads(done.stdout)["held_back"]) == (["labels.csv"], [])
    assert "match no file, left out: 2" in done.stderr
    assert b"MARKER" not in everything(out).upper()

    settings = {"data.path": str(out), "data.labels": str(out / "labels.csv"), "sites": 2, "rounds": 2}
    settings |= {"out": str(tmp_path / "run")}
    assert simulate(Settings().replace(settings)).metrics["studies"] == 10
    shutil.move(out / "labels.csv", out / "manifest.csv")
    assert {case.covariates for case in open_cohort(out).cases} == {
        Covariates(age, None, 170, 70) for age in (88, 89, 90)
    }


@pytest.mark.parametrize("name", ["sunnybrook", "siemens_vida", "philips_multiframe"])
def test_real_exports_load_to_the_same_studies(real_data, out, name):
    assert deidentify(real_data / name, out).written == len(list((real_data / name).rglob("*.dcm")))
    assert studies(out) == studies(real_data / name)


def test_hyperkinesia_loses_its_procedures_and_keeps_its_ten_examinations(real_data, out):
    source, telling = real_data / "hyperkinesia", set()
    for file in sorted(source.rglob("*.dcm"))[::10]:
        original = pydicom.dcmread(file, stop_before_pixels=True)
        keywords = ("RequestedProcedureDescription", "PerformedProcedureStepDescription", "PerformedProcedureStepID")
        telling |= {*(original.get(keyword) for keyword in keywords), original.SOPInstanceUID.split(".")[-1][:14]}
    assert deidentify(source, out).written == 1500
    text = b"".join(bytes(path) + content.partition(b"\xe0\x7f\x10\0")[0] for path, content in contents(out).items())
    assert [value for value in telling if value and value.encode() in text] == []
    assert len(originals := studies(source)) == 10
    assert studies(out) == originals
    (out / "manifest.csv").unlink()
    assert {frozenset(s[0] for s in own) for own in studies(out)} == {frozenset(s[0] for s in own) for own in originals}


@pytest.mark.parametrize("characteristics", [False, True])
def test_nothing_of_the_patient_the_visit_or_the_request_survives(source, out, characteristics):
    (dataset,) = cine_datasets(noise(frames=1, slices=1))
    code = pydicom.Dataset()
    code.CodeValue, code.CodingSchemeDesignator = "399020009", "SCT"
    values = {"SQ": [code], "DS": "31.77", "FL": 31.77, "FD": 31.77, "IS": "3177", "US": 3177, "CS": "YES"}
    planted = [tag for tag in DicomDictionary if tag >> 16 in (0x10, 0x12, 0x32, 0x38, 0x40)]
    planted += map(keyword_dict.get, ["ProcedureCodeSequence", "BodyPartThickness", "ContrastBolusVolume"])
    planted += map(keyword_dict.get, ["ContrastFlowRate", "ContrastFlowDuration", "BreastImplantPresent"])
    of_the_image = ("RealWorldValue", "MeasurementUnits", "PurposeOfReference", "Deidentification", "PatientIdentity")
    planted = [
        tag for tag in planted if dictionary_VR(tag) in values and not keyword_for_tag(tag).startswith(of_the_image)
    ]
    for tag in planted:
        dataset.add_new(tag, dictionary_VR(tag), values[dictionary_VR(tag)])
    dataset.PatientSize, dataset.PatientWeight = 1.7, 70
    save([dataset], source)
    deidentify(source, out, Options(keep_characteristics=characteristics))
    (copy,) = headers(out)
    left = {copy[tag].keyword for tag in planted if tag in copy and not copy[tag].is_empty}
    assert left <= ({"PatientSize", "PatientWeight"} if characteristics else set())
    assert ("PatientWeight" in left) == characteristics


def respell(files, keywords, change):
    """In the files' bytes, since pydicom writes no invalid number."""
    for file in files:
        dataset, content = pydicom.dcmread(file), bytearray(file.read_bytes())
        for raw in (dataset.get_item(keyword) for keyword in keywords):
            content[raw.value_tell : raw.value_tell + raw.length] = change(raw.value)
        file.write_bytes(content)


def test_decimal_commas_keep_their_values(source, out, tmp_path):
    keywords = ["ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness", "TriggerTime"]
    files = save(cine_datasets(noise(), ContentTime="101500.25"), source)
    deidentify(source, tmp_path / "clean")
    respell(files, [*keywords, "ContentTime"], lambda value: value.replace(b".", b","))
    assert deidentify(source, out).lost == 0
    for copy, clean in zip(headers(out), headers(tmp_path / "clean"), strict=True):
        assert [copy.get(key) for key in (*keywords, "ContentTime")] == [
            clean.get(key) for key in (*keywords, "ContentTime")
        ]
    assert studies(out) == studies(source)


@pytest.mark.parametrize("keyword", ["ImagePositionPatient", "PixelSpacing", "TriggerTime"])
def test_what_a_study_needs_is_never_blanked_with_success(source, out, keyword):
    files = save(cine_datasets(noise(frames=2, slices=1)), source)
    respell(files[:1], [keyword], lambda value: b"?" * len(value))
    result = CliRunner().invoke(app, ["deidentify", str(source), str(out)])
    assert (result.exit_code, len(headers(out))) == (3, 1)
    assert f"Its {keyword} cannot be read" in result.stdout


def test_a_scan_of_the_head_is_held_back_and_a_mislabelled_cine_is_not(source, out):
    datasets = cine_datasets(noise(frames=2, slices=1), BodyPartExamined="BRAIN", SeriesDescription="t1")
    del datasets[0].TriggerTime
    save(datasets, source)
    result = deidentify(source, out)
    assert (result.written, result.lost, ["`deface`" in item.reason for item in result.held_back]) == (1, 0, [True])


def test_a_sheet_that_was_edited_in_the_copy_is_not_replaced_unasked(source, out):
    save(cine_datasets(noise(frames=2, slices=1), "K1"), source)
    (source / "sheet.csv").write_text("patient,label\nK1,DCM\n")
    deidentify(source, out)
    (out / "labels.csv").write_text("corrected")
    with pytest.raises(OutputError, match="--overwrite"):
        deidentify(source, out)
    deidentify(source, out, overwrite=True)
    assert "DCM" in (out / "labels.csv").read_text()


def test_another_tools_manifest_is_held_back(source, out):
    save(cine_datasets(noise(frames=2, slices=1)), source)
    (source / "manifest.csv").write_text("Series UID,Subject Name,Study Date,Size\n1.2.3,Li Wu,20200301,12\n")
    result = deidentify(source, out)
    assert (result.written, result.sheets, result.lost, len(result.held_back)) == (2, [], 0, 1)


def test_lettering_is_found_where_low_values_are_shown_bright(source, out):
    images = heart()[0][:2, 2:3]
    images[0, 0] = lettered(images[0, 0], 12, 1000)
    save(cine_datasets(1000 - images, PhotometricInterpretation="MONOCHROME1"), source)
    assert [item.reason for item in deidentify(source, out).held_back] == ["Its pixels seem to show text."]


def test_a_biobank_archive_keeps_its_label(source, out):
    for seed, participant in enumerate(["1000001", "1000002"]):
        save(cine_datasets(noise(seed), f"scan{seed}"), source / f"{participant}_20209_2_0")
    (source / "labels.csv").write_text("eid,label\n1000001,DCM\n1000002,NOR\n")
    assert not deidentify(source, out).warnings
    before, after = (open_cohort(own, ReadingOptions(labels=own / "labels.csv")).cases for own in (source, out))
    assert {case.source.fingerprint(): case.label for case in after} == dict(
        zip((case.source.fingerprint() for case in before), ["DCM", "NOR"], strict=True)
    )
    assert b"100000" not in (out / "labels.csv").read_bytes()
