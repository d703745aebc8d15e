"""`Report`: a job's results, in any format. Each format is imported when it is used, for a quick start."""

from pathlib import Path

from backproof.impl.files import PathLike, check_folder, check_outputs, write_atomically
from backproof.reports.results import Results
from backproof.theory.errors import InputError


class Report(Results):
    """The findings of one job, and what is needed to repeat it."""

    def to_json(self) -> str:
        from backproof.reports.json_writer import render

        return render(self)

    def to_junit(self) -> str:
        from backproof.reports.junit import render

        return render(self)

    def to_html(self) -> str:
        from backproof.reports.html import render

        return render(self)

    def save(
        self,
        *,
        html: PathLike | None = None,
        json: PathLike | None = None,
        junit: PathLike | None = None,
        figures: PathLike | None = None,
    ) -> None:
        """Write the report in each format that is given a path.

        `figures` is a folder, which gets each plot as SVG and CSV, and each table as CSV and LaTeX.
        """
        given = {"json": json, "junit": junit, "html": html}
        outputs = {kind: path for kind, path in given.items() if path is not None}
        sources = [
            path for key in ("data", "file", "save_trace") if isinstance(path := self.inputs.get(key), str)
        ]
        files = {} if figures is None else self._figures(Path(figures))
        check_outputs(outputs, sources)
        for path in files:
            check_outputs({"figure": path}, [*sources, *outputs.values()])
        for kind, path in outputs.items():
            write_atomically(path, getattr(self, f"to_{kind}")(), kind)
        for path, content in files.items():
            write_atomically(path, content, "figure")

    def _figures(self, folder: Path) -> dict[PathLike, str]:
        from backproof.reports.figures import render

        check_folder(folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {folder}: {error.strerror}. Choose another.") from error
        return {folder / name: content for name, content in render(self).items()}

    def __repr__(self) -> str:
        from backproof.reports.terminal import render

        return render(self)

    def _repr_html_(self) -> str:
        from backproof.reports.html import framed

        return framed(self)
