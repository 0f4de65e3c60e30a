"""The base class of all data sets."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

import numpy as np

from vqaflow.pipeline.data.datasets.image_index import Checksums, ImageIndex, make_bad_images_error
from vqaflow.pipeline.data.datasets.image_sources import (
    ImageSource,
    SourceMatch,
    find_missing_images,
    search_sources,
)
from vqaflow.pipeline.data.datasets.sources import (
    LocalSource,
    Locator,
    RemoteArchive,
    Source,
    SourceFile,
)
from vqaflow.pipeline.data.formats.vqa_json import VqaPrediction
from vqaflow.pipeline.data.grouping.training_groups import TrainingGroups
from vqaflow.pipeline.data.records import Annotations, Questions
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.containers import read_member_checksums
from vqaflow.pipeline.io.fingerprints import compute_fingerprint
from vqaflow.pipeline.settings.components import DATASETS
from vqaflow.pipeline.settings.registry import get_component_label
from vqaflow.pipeline.settings.schema import DataSettings


class ExtraQuestions(Protocol):
    """Additional training questions on a data set's images, read from separate files."""

    files: list[SourceFile]

    def write(self, output_path: Path) -> None:
        """Parse `files`, and write the questions to an HDF5 artifact."""

    def filter_by_images(
        self, path: Path, image_names: Iterable[str]
    ) -> tuple[Questions, Annotations] | None:
        """Return the questions on `image_names` from the artifact at `path`, or None if none."""


class Dataset(ABC):
    """The questions, annotations and images of a set of splits, and their locations.

    A subclass sets `splits` and implements the abstract methods.

    Attributes:
        Settings: The settings class, whose fields become flags.
        title: The data set's name in error messages.
        splits: The names of the available splits.
        reads_tables: Whether the data comes from a user's tables. Such a data set has no
            evaluation server, and its runs write predictions.csv.
        rule: The scoring rule, if the answer count per question does not determine it.
        tokenizing: The tokenizer style for questions.
        has_overlapping_images: Whether an image may occur in several splits.
        prediction_entry: The schema of an entry of predictions.json.
        base_groups: The training groups of --from-model or --use-model, which the plan sets.
    """

    Settings: ClassVar[type[DataSettings]] = DataSettings
    title: ClassVar[str] = "the data set"
    splits: tuple[str, ...]
    reads_tables: ClassVar[bool] = False
    rule: ClassVar[str | None] = None
    tokenizer_style: ClassVar[Literal["vqa", "whole"]] = "vqa"
    has_overlapping_images: ClassVar[bool] = False
    prediction_schema: ClassVar[type[VqaPrediction]] = VqaPrediction
    base_groups = TrainingGroups()

    def __init__(self, locator: Locator, base_model_hashes: Collection[int] = ()) -> None:
        """Check that --data-dir, if it is set, contains some file of this data set.

        Args:
            locator: Finds the data set's files, and holds its settings.
            base_model_hashes: Hashes of the images that --from-model or --use-model was trained
                on. An automatic split does not score these images.
        """
        self.locator = locator
        self.base_model_hashes = base_model_hashes
        self.max_images = locator.settings.max_images
        self._questions_by_split: dict[str, Questions] = {}
        self._planned_crcs: dict[str, dict[str, int]] = {}  # by split, then by image name
        if locator.settings.data_dir and not self._has_local_source():
            file_name = self.get_question_file(self.splits[0]).name
            raise PipelineError(
                f"--data-dir {locator.settings.data_dir} contains no file of {self.title}: neither "
                f"{file_name} nor the images, zipped or extracted. Check --data-dir and --dataset."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the class by its --dataset name, as a spawned process cannot import a user's."""
        return _allocate_dataset, (self.settings.dataset,), self.__getstate__()

    @property
    def settings(self) -> Any:
        """The data set's settings, an instance of `Settings`."""
        return self.locator.settings

    @property
    def label(self) -> str:
        """The data set's name in file names and results."""
        return get_component_label(self.settings.dataset)

    @property
    def name(self) -> str:
        """The data set's name in the report's title."""
        return self.label

    @abstractmethod
    def get_question_file(self, split: str) -> SourceFile:
        """Return the file that contains the split's questions, without downloading it."""

    @abstractmethod
    def get_annotation_file(self, split: str) -> SourceFile:
        """Return the file that contains the split's annotations, without downloading it."""

    @abstractmethod
    def get_image_sources(self, split: str) -> Sequence[ImageSource]:
        """Return the sources of the split's images, in search order."""

    @abstractmethod
    def read_questions(self, split: str) -> Questions:
        """Parse all questions of the split."""

    @abstractmethod
    def read_annotations(self, split: str) -> Annotations:
        """Parse all annotations of the split, in any order."""

    def get_extra_questions(self) -> ExtraQuestions:
        """Return the additional questions. Required only if `Settings.extra_splits` is set."""
        raise NotImplementedError

    def has_answers(self, split: str) -> bool:
        """Return whether the split has annotations, and so can be scored locally."""
        return split != "test"

    def describe_source(self, split: str) -> str:
        """Return the origin of the split's questions, as the data check prints it."""
        return self.get_question_file(split).name

    def list_notes(self) -> list[str]:
        """Return the data check's warnings about excluded or suspicious data."""
        return []

    def build_training_groups(self) -> TrainingGroups:
        """Return the record of the groups that this run and its base model are trained on."""
        return self.base_groups

    def find_base_questions(self, split: str) -> np.ndarray | None:
        """Return the [Q] mask of the questions whose group the base model was trained on.

        The result is None if the data set has no groups.
        """
        return None

    def find_seen_questions(self, split: str) -> np.ndarray | None:
        """Return `find_base_questions`, extended by the groups of this run's training splits."""
        return None

    def list_image_names(self, split: str) -> list[str]:
        """Return the split's distinct image names in a fixed order, limited to --max-images."""
        return sorted(set(self._get_all_questions(split).image_names))[: self.max_images]

    def get_questions(self, split: str) -> Questions:
        """Return the split's questions, limited to the images that --max-images selects."""
        questions = self._get_all_questions(split)
        return (
            questions.filter_by_images(self.list_image_names(split))
            if self.max_images
            else questions
        )

    def get_annotations(self, split: str) -> Annotations:
        """Return the annotations of the split's selected questions, in the same order."""
        question_ids = self.get_questions(split).question_ids
        annotations = self.read_annotations(split)
        return annotations.select_questions(question_ids, str(self.get_annotation_file(split)))

    def hash_questions(self, split: str) -> str:
        """Return a fingerprint of the split's questions."""
        return self._add_class_fingerprint(self.get_question_file(split).fingerprint)

    def hash_annotations(self, split: str) -> str:
        """Return a fingerprint of the split's annotations."""
        return self._add_class_fingerprint(self.get_annotation_file(split).fingerprint)

    def hash_images(self, split: str) -> str:
        """Return a fingerprint of the split's images that ignores the text of their questions.

        Also record the CRC-32 of each local image for `get_image_checksums`.

        Raises:
            BadImagesError: An image is missing, and --skip-bad-images is not set.
        """
        sources = self._list_sources(split)
        if all(isinstance(source, RemoteArchive) for source in sources):
            # The archives' checksums identify the images, so planning needs no download.
            archive_hashes = [source.hash_members([]) for source in sources]
            fingerprint = compute_fingerprint([archive_hashes, self.max_images])
            return self._add_class_fingerprint(fingerprint)

        matches, missing = self._search_images(split, download=False)
        if missing and not self.settings.skip_bad_images:
            raise self._make_bad_images_error()
        planned_crcs = self._planned_crcs.setdefault(split, {})
        source_hashes = []
        for source, _, members in matches:
            member_names = list(members.values())
            if isinstance(source, LocalSource):
                checksums = read_member_checksums(source.container, member_names, source.hasher)
                for name, (_, crc) in zip(members, checksums, strict=True):
                    planned_crcs[name] = crc
                source_hash = compute_fingerprint(checksums)
            else:
                source_hash = source.hash_members(member_names)
            source_hashes.append([list(members), source_hash])
        return compute_fingerprint([source_hashes, list(missing)])

    def get_image_locations(self, split: str) -> list[str]:
        """Return values that change when the split's images move.

        A move invalidates the image index, but not the extracted features.
        """
        return [str(image_source.source.path) for image_source in self.get_image_sources(split)]

    def get_image_checksums(self, split: str) -> Checksums:
        """Return the checksums that the local images had when `hash_images` read them."""
        return Checksums(zlib.crc32, self._planned_crcs.get(split, {}))

    def fetch_images(self, split: str) -> ImageIndex:
        """Download the images that are not available locally, and return the split's index.

        Raises:
            BadImagesError: All images are missing, or some are and --skip-bad-images is not set.
        """
        matches, missing = self._search_images(split, download=True)
        if not matches or (missing and not self.settings.skip_bad_images):
            raise make_bad_images_error(missing, len(self.list_image_names(split)))
        containers = [(match.path, match.members) for match in matches]
        if missing:  # an empty member name marks a skipped image
            containers.append((matches[0].path, dict.fromkeys(missing, "")))
        return ImageIndex.from_containers(containers)

    def index_local_images(self, split: str, names: Sequence[str]) -> ImageIndex:
        """Return an index of those `names` that are available locally. Download nothing."""
        matches = search_sources(names, self.get_image_sources(split), download=False)
        local_matches = [match for match in matches if isinstance(match.source, LocalSource)]
        return ImageIndex.from_containers([(match.path, match.members) for match in local_matches])

    def _get_all_questions(self, split: str) -> Questions:
        """Return `read_questions(split)`, memoized because planning and the stage both need it."""
        if split not in self._questions_by_split:
            self._questions_by_split[split] = self.read_questions(split)
        return self._questions_by_split[split]

    def _add_class_fingerprint(self, fingerprint: str) -> str:
        """Combine `fingerprint` with the code and settings of a user-defined subclass.

        An edit of that class may change how the same file is parsed. For a built-in data set,
        return `fingerprint` unchanged.
        """
        name = self.settings.dataset
        if name in DATASETS.built_in:
            return fingerprint
        base_fields = set(DataSettings.model_fields)
        custom_settings = self.settings.model_dump(mode="json", exclude=base_fields)
        return compute_fingerprint([fingerprint, custom_settings, DATASETS.hash_code(name)])

    def _search_images(
        self, split: str, *, download: bool
    ) -> tuple[list[SourceMatch], dict[str, str]]:
        """Return the images that each source contains, and the cause for each missing image."""
        names = self.list_image_names(split)
        image_sources = self.get_image_sources(split)
        matches = list(search_sources(names, image_sources, download=download))
        return matches, find_missing_images(names, image_sources, matches)

    def _make_bad_images_error(self) -> PipelineError:
        """List the missing and corrupt images of all splits, so that one run reports them all."""
        causes: dict[str, str] = {}
        all_names: set[str] = set()
        for split in self.settings.splits:
            names = self.list_image_names(split)
            _, missing = self._search_images(split, download=False)
            causes |= missing
            causes |= self.index_local_images(split, names).find_unreadable()
            all_names.update(names)
        return make_bad_images_error(causes, len(all_names))

    def _list_sources(self, split: str) -> list[Source]:
        """Return the sources of the split's questions and images."""
        image_sources = [image_source.source for image_source in self.get_image_sources(split)]
        return [self.get_question_file(split).source, *image_sources]

    def _has_local_source(self) -> bool:
        return any(
            isinstance(source, LocalSource)
            for split in self.splits
            for source in self._list_sources(split)
        )


def _allocate_dataset(name: str) -> Dataset:
    """Return an uninitialized instance of the data set `name`, for unpickling."""
    return object.__new__(DATASETS.load(name))
