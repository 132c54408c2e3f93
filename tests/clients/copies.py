"""Makes and copies a client's tables, and calls its application on them."""

import shutil
from pathlib import Path

import lance
import layout
import pyarrow as pa


def load(app):
    app.run("import sys; sys.path.append(here); import application, tuned", here=Path(__file__).parent)
    return app


class Tables:
    """A directory with a copy of each cell's table, which `app` uses."""

    # The module that acts as the application.
    module = "application"

    def __init__(self, app, directory, cells):
        self.app, self.directory, self.cells = app, directory, cells

    @classmethod
    def build(cls, app, directory, cells):
        tables = cls(app, directory, cells)
        directory.mkdir(parents=True)
        load(app)
        for cell in cells:
            if cell.stable and not cell.client.creates_stable_row_ids:
                encoded = bytes.fromhex(app.run(f"{cls.module}.empty_table(kind)", kind=cell.kind))
                empty = pa.ipc.read_schema(pa.py_buffer(encoded)).empty_table()
                lance.write_dataset(empty, tables.path(cell), enable_stable_row_ids=True, data_storage_version="2.0")
            tables.call("build", cell, cell.stable)
            assert lance.dataset(tables.path(cell)).has_stable_row_ids == cell.stable, cell
        return tables

    def path(self, cell):
        return self.directory / f"{cell.table}.lance"

    def copy(self, directory, cells=None):
        copy = type(self)(self.app, directory, cells or self.cells)
        for cell in copy.cells:
            shutil.copytree(self.path(cell), copy.path(cell))
        return copy

    def call(self, function, cell, *arguments):
        code = f"{self.module}.{function}({self.module}.{cell.client.api}, *arguments)"
        return self.app.run(code, arguments=[self.path(cell), cell.kind, *arguments])

    def each(self, function, *arguments):
        return {cell: self.call(function, cell, *arguments) for cell in self.cells}

    def append_every_night(self):
        for night in range(len(layout.NIGHTLY)):
            self.each("append_night", night)
        return self
