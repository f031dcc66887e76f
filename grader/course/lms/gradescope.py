"""Gradescope's export: `submission_71/dp.ipynb`, with the owners in `submission_metadata.yml`."""

from collections.abc import Iterator

from grader.course.lms.records import AssignedFile, Download, Listing, Lms
from grader.course.lms.times import parse_iso_time
from grader.errors import InputError, UngradableSubmissionError
from grader.submissions.submission import (
    File,
    Submission,
    build_student_key,
    group_by_top_directory,
    sanitize_filename,
)

_METADATA = "submission_metadata.yml"


def _read_download(listing: Listing) -> Download:
    owners = [
        owner
        for file in listing.files
        if file.parts == (_METADATA,)
        for owner in _read_owners(file)
    ]
    directories = group_by_top_directory(listing.files)
    download = Download()
    for directory, owner in owners:
        files = directories.get(directory) or [File(("",), f"{directory}/")]
        download.assigned_files += [AssignedFile(owner, file) for file in files]
    assigned_names = {_METADATA, *(directory for directory, _ in owners)}
    download.unassigned_files = [
        file for file in listing.files if file.parts[0] not in assigned_names
    ]
    return download


def _read_owners(metadata: File) -> Iterator[tuple[str, Submission]]:
    """Yield each directory in `metadata` with its owner, once for each member of a group."""
    import yaml

    # The base loaders read Ruby's tags as plain text, and keep the leading zeros of ids.
    loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
    try:
        for directory, entry in yaml.load(metadata.read(), loader).items():
            for person in entry[":submitters"]:
                ids = {
                    key: sanitize_filename(person[f":{key}"])
                    for key in ("sid", "email")
                    if person.get(f":{key}")
                }
                name = sanitize_filename(person[":name"])
                key = build_student_key(name, ids.get("sid") or ids.get("email") or directory)
                yield (
                    directory,
                    Submission(key, name, ids, parse_iso_time(entry.get(":created_at", ""))),
                )
    except (yaml.YAMLError, UngradableSubmissionError, AttributeError, KeyError, TypeError):
        raise InputError(
            f"{metadata.origin} doesn't list the submitters. Export from Gradescope again."
        ) from None


LMS = Lms(
    "Gradescope",
    _read_download,
    root_names=(_METADATA,),
    root_directory_pattern=r"^assignment_\d+_export",
)
