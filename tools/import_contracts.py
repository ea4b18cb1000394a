"""An import-linter contract that makes each package's `__init__` its only interface."""

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output


class PackageInterfacesContract(Contract):
    """Forbid imports that bypass a package's `__init__`, or that form a cycle through it.

    Code outside a package imports the package, never one of its modules. Code inside imports its
    sibling modules, never the package. The modules of the root package are exempt, and so are
    `interface_modules`, each of which is an interface by itself.
    """

    interface_modules = fields.SetField(subfield=fields.StringField(), required=False)

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:  # noqa: FBT001
        """Return the result of checking every import in `graph`."""
        violations = [
            f"{importer} -> {imported}"
            for importer in sorted(graph.modules)
            for imported in sorted(graph.find_modules_directly_imported_by(importer))
            if not self._is_allowed(graph, importer, imported)
        ]
        return ContractCheck(kept=not violations, metadata={"violations": violations})

    def render_broken_contract(self, check: ContractCheck) -> None:
        """Print the forbidden imports."""
        for violation in check.metadata["violations"]:
            output.print_error(violation, bold=False)

    def _is_allowed(self, graph: ImportGraph, importer: str, imported: str) -> bool:
        parent = imported.rpartition(".")[0]
        if not parent or imported in (self.interface_modules or ()):
            return True
        is_package = bool(graph.find_children(imported))
        if is_package:
            return not _is_inside(importer, imported)
        return _is_inside(importer, parent)


def _is_inside(module: str, package: str) -> bool:
    return f"{module}.".startswith(f"{package}.")
