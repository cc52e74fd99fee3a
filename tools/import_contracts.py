"""Contracts for import-linter that keep each package to the exports of the others."""

import ast
from pathlib import Path

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output

ROOT = Path(__file__).parents[1]


class _Listing(Contract):
    def faults(self, graph: ImportGraph) -> list[str]:
        raise NotImplementedError

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        faults = sorted(self.faults(graph))
        return ContractCheck(kept=not faults, metadata={"faults": faults})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for fault in check.metadata["faults"]:
            output.print_error(fault)


class OnlyExports(_Listing):
    """A package's files, and its underscore packages, may be imported only from inside it."""

    def faults(self, graph: ImportGraph) -> list[str]:
        found = []
        for module in graph.modules:
            parts = module.split(".")
            private = [i for i, part in enumerate(parts) if part.startswith("_")]
            if not graph.find_children(module):
                private.append(len(parts) - 1)
            home = ".".join(parts[: max(private, default=1)]) + "."
            importers = graph.find_modules_that_directly_import(module)
            found += [f"{x} imports {module}" for x in importers if not f"{x}.".startswith(home)]
        return found


class NoRanks(_Listing):
    """These packages read no rank number or rank count: `core` does that for them."""

    packages = fields.ListField(subfield=fields.StringField())

    def faults(self, graph: ImportGraph) -> list[str]:
        found = []
        for package in self.packages:
            for path in (ROOT / "meshdp" / package).rglob("*.py"):
                for node in ast.walk(ast.parse(path.read_text())):
                    text = ast.unparse(node) if isinstance(node, ast.Attribute) else ""
                    if text.endswith((".rank", "group.size", ").size", "_rank", "world_size")):
                        found.append(f"{path.relative_to(ROOT)}:{node.lineno} reads {text}")
        return found
