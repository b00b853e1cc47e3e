"""Synthetic DICOM exports, written with pydicom and GDCM, for benchmarks and tests."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, uid

SHORT_AXIS = (0.6, 0.8, 0.0, -0.48, 0.36, -0.8)
BEAT_MS = 900


def cine_datasets(
    images: NDArray[np.generic],
    patient: str = "P1",
    *,
    orientation: tuple[float, ...] = SHORT_AXIS,
    spacing: tuple[float, float, float] = (1.5, 1.25, 8.0),
    **elements: object,
) -> list[Dataset]:
    """One classic series of (frame, slice, row, column) images, slice by slice. `elements` override its headers."""
    frames, slices, rows, columns = images.shape
    normal = np.cross(orientation[:3], orientation[3:])
    shared = {
        "SOPClassUID": uid.MRImageStorage,
        "ImageType": ["ORIGINAL", "PRIMARY", "M"],
        "Modality": "MR",
        "PatientID": patient,
        "StudyDate": "20200101",
        **{key: uid.generate_uid() for key in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")},
        "SeriesNumber": 5,
        "ScanningSequence": "GR",
        "ImageOrientationPatient": list(orientation),
        "PixelSpacing": [round(size, 4) for size in spacing[:2]],
        "SliceThickness": round(spacing[2], 4),
        "CardiacNumberOfImages": frames,
        "NominalInterval": BEAT_MS,
        "Rows": rows,
        "Columns": columns,
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 0,
    }
    datasets = []
    for index, frame in np.ndindex(slices, frames):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        own = {
            "SOPInstanceUID": uid.generate_uid(),
            "InstanceNumber": len(datasets) + 1,
            "TriggerTime": round(frame * BEAT_MS / frames, 2),
            "ImagePositionPatient": (np.array([-40, -90, 60]) + index * spacing[2] * normal).round(4).tolist(),
        }
        dataset.update({**shared, **own, **elements})
        dataset.add_new("PixelData", "OW", images[frame, index].astype("<u2").tobytes())
        datasets.append(dataset)
    return datasets


def save(datasets: Iterable[Dataset], folder: Path) -> list[Path]:
    """Adds to the folder, under names that say nothing."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for number, dataset in enumerate(datasets, len(list(folder.iterdir()))):
        paths.append(folder / f"IM{number * 7919 % 100_003:06}")
        dataset.save_as(paths[-1], enforce_file_format=True)
    return paths


def compress_with_gdcm(path: Path, syntax: str = uid.JPEGLosslessSV1) -> None:
    import gdcm

    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.Writer()
    reader.SetFileName(str(path))
    change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.GetTSType(str(syntax))))
    if not reader.Read():
        raise OSError(f"GDCM cannot read {path}.")
    change.SetInput(reader.GetImage())
    if not change.Change():
        raise OSError(f"GDCM cannot compress {path}.")
    file = reader.GetFile()
    file.GetDataSet().Replace(change.GetOutput().GetDataElement())
    file.GetHeader().SetDataSetTransferSyntax(change.GetOutput().GetTransferSyntax())
    writer.SetFile(file)
    writer.SetFileName(str(path))
    if not writer.Write():
        raise OSError(f"GDCM cannot write {path}.")
