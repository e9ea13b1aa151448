"""The stored model: the core's `Model`, plus the ids and vocabularies that `predict` needs."""

from typing import Self

from msgspec.structs import replace

from exemplar_core import Clustering, Growth, Model
from exemplar_core.model.building import get_categories, split_parts
from exemplar_jobs.formats import Bytes
from exemplar_jobs.formats.packing import pack, unpack
from exemplar_jobs.formats.stored_structs import MATRIX_KINDS, ModelHeader
from exemplar_jobs.schemas.problems import quote
from exemplar_worker.inputs.loaded_input import LoadedInput

# Placeholder that preserves the codes when a model file omits a category.
UNUSED_CATEGORY = "\0"


class StoredModel(ModelHeader):
    @classmethod
    def from_clustering(cls, job: LoadedInput, clustering: Clustering) -> Self:
        rows, ids = clustering.exemplars.tolist(), job.targets.ids
        return cls(
            settings=clustering.model.settings,
            arrays=clustering.model.arrays,
            n_rows=job.targets.n_rows,
            is_graph="source" in job.arrays,
            vocabularies=job.vocabularies,
            exemplar_ids=[ids[row] for row in rows] if ids else None,
            exemplar_strings=job.get_texts(rows) if job.strings else None,
            ids=ids if job.spec.schema.kind in ("edges", *MATRIX_KINDS) else None,
            groups=job.group_names or None,
        )

    def apply_growth(self, job: LoadedInput, growth: Growth) -> Self:
        """Return a copy with the new exemplars of `job`. Row indices substitute for missing ids."""
        existing = self.arrays["exemplars"].tolist()
        added = growth.exemplars[len(existing) :].tolist()
        rows = [index - self.n_rows for index in added]
        ids, new_ids = (
            list(self.exemplar_ids or existing),
            [job.ids[row] for row in rows] if job.ids else added,
        )
        existing_ids = set(map(str, ids))
        if clashes := [name for name in new_ids if str(name) in existing_ids]:
            message = (
                f"{len(clashes):,} new exemplars, such as {quote(clashes[0])}, have the ids of"
            )
            job.add_warning(
                "renamed_exemplars", f"{message} earlier ones, so each gets @ and its number."
            )
        ids += [
            f"{name}@{n}" if str(name) in existing_ids else name
            for name, n in zip(new_ids, added, strict=True)
        ]
        return replace(
            self,
            settings=growth.model.settings,
            arrays=growth.model.arrays,
            n_rows=self.n_rows + job.n_rows,
            vocabularies=job.vocabularies,
            exemplar_ids=ids if self.exemplar_ids or job.ids else None,
            exemplar_strings=self.exemplar_strings and self.exemplar_strings + job.get_texts(rows),
            groups=job.group_names or None,
        )

    def drop_unused_categories(self) -> Self:
        """Blank the categories that no anchor has. Gower's metric treats them like unknown ones."""
        parts = [part.model for part in split_parts(self.core)]
        if parts[0].settings.get("metric") != "gower":
            return self
        vocabularies = {}
        for column, words in self.vocabularies.items():
            used = {code for part in parts for code in get_categories(part, column)}
            vocabularies[column] = [
                word if i in used else UNUSED_CATEGORY for i, word in enumerate(words)
            ]
        return replace(self, vocabularies=vocabularies)

    @classmethod
    def from_payload(cls, payload: Bytes) -> Self:
        header, arrays = unpack(payload, cls)
        return replace(header, arrays=arrays)

    def to_payload(self) -> list[memoryview]:
        return pack(replace(self, arrays={}), self.arrays)

    @property
    def core(self) -> Model:
        return Model(self.settings, self.arrays)
