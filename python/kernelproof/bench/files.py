"""The files that a benchmark writes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelproof.bench.chart import draw
from kernelproof.bench.markdown import page_around, tables
from kernelproof.bench.results import Report
from kernelproof.bench.table import summary
from kernelproof.errors import UsageError
from kernelproof.files import check_writable, write_whole


class Files:
    def __init__(self, json: Path, chart: Path | None, markdown: Path | None) -> None:
        """Refuses, before the work, a chart or a page that cannot be written."""
        self.json, self.chart, self.markdown = json, chart, markdown
        outputs = [path for path in (chart, markdown) if path]
        if len({path.resolve() for path in (json, *outputs)}) <= len(outputs):
            raise UsageError("the JSON, --chart and --markdown each need a file of their own")
        for path in outputs:
            check_writable(path)
        if markdown:
            page_around(markdown)

    @contextmanager
    def saving(self) -> Iterator[Report]:
        """A report to fill. A part of one is kept too, but never in the place of a whole one."""
        report = Report({}, [])
        try:
            yield report
        except BaseException:
            report.is_partial, self.chart, self.markdown = True, None, None
            if self.json.is_file():
                self.json = self.json.with_suffix(f".partial{self.json.suffix}")
            raise
        finally:
            if report.results:
                try:
                    report.write(self.json)
                finally:
                    print()
                    self.show(report)
                print(f"Wrote {self.json}")

    def show(self, report: Report) -> None:
        print(summary(report))
        if self.chart and (drawing := draw(report)):
            write_whole(self.chart, drawing)
            print(f"Wrote {self.chart}")
        elif self.chart and report.is_timed:
            print("No chart: it shows the large workloads that ran beside a limit or a peer.")
        if self.markdown and report.is_timed:
            before, after = page_around(self.markdown)
            newline = "\r\n" if before.endswith("\r\n") else "\n"
            write_whole(self.markdown, before + tables(report).replace("\n", newline) + after)
            print(f"Wrote {self.markdown}")
        if not report.is_timed:
            print("A simulator gives counts and no times, so there is no chart and no Markdown.")
