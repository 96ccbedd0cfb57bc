"""The frameworks under test, and the installation of their environments."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

CONFORMANCE_DIRECTORY = Path(__file__).resolve().parent
REPOSITORY = CONFORMANCE_DIRECTORY.parent
BUILD_DIRECTORY = REPOSITORY / "target" / "conformance"


@dataclass(frozen=True)
class Framework:
    """A framework whose application is in the directory `name`, and whose version is that of `package`.

    `has_shared_turn_limit` is whether a parent agent and its children count their turns against one limit.
    """

    name: str
    title: str
    package: str
    has_shared_turn_limit: bool = False

    @property
    def directory(self) -> Path:
        return CONFORMANCE_DIRECTORY / self.name

    @property
    def environment(self) -> Path:
        return BUILD_DIRECTORY / self.name

    @property
    def is_node(self) -> bool:
        return (self.directory / "package.json").exists()

    @property
    def manifest(self) -> Path:
        return self.directory / ("package.json" if self.is_node else "requirements.txt")

    @property
    def command(self) -> list[str]:
        """The application's command, relative to `directory`, so that a replay file works in any checkout."""
        if self.is_node:
            return ["node", "app.mjs"]
        return [f"../../{self.environment.relative_to(REPOSITORY)}/bin/python", "app.py"]

    def read_version(self) -> str:
        """Returns the version of `package` that the manifest pins."""
        text = self.manifest.read_text()
        if self.is_node:
            return str(json.loads(text)["dependencies"][self.package])
        return dict(line.split("==") for line in text.splitlines())[self.package]

    def install_environment(self) -> None:
        """Installs the manifest's packages in `environment`, unless that manifest is already installed."""
        installed_manifest = self.environment / "installed-manifest"
        if not installed_manifest.exists() or installed_manifest.read_text() != self.manifest.read_text():
            print(f"{self.name}: installing {self.manifest.relative_to(REPOSITORY)}", flush=True)
            shutil.rmtree(self.environment, ignore_errors=True)
            self.environment.mkdir(parents=True)
            if self.is_node:
                self._install_node_packages()
            else:
                self._install_python_packages()
            shutil.copy(self.manifest, installed_manifest)
        link = self.directory / "node_modules"
        if self.is_node and not link.is_symlink() and not link.exists():
            link.symlink_to(f"../../{self.environment.relative_to(REPOSITORY)}/node_modules")

    def _install_node_packages(self) -> None:
        shutil.copy(self.manifest, self.environment)
        # The probe (instrumentation library) is installed for its type declarations.
        probe = REPOSITORY / "process" / "probes" / "node"
        command = ["npm", "install", "--silent", "--no-audit", "--no-fund", "--no-save", str(probe)]
        subprocess.run(command, cwd=self.environment, check=True)

    def _install_python_packages(self) -> None:
        python = self.environment / "bin" / "python"
        subprocess.run([sys.executable, "-m", "venv", self.environment], check=True)
        installer: list[str | Path] = [python, "-m", "pip", "install"]
        if shutil.which("uv"):
            installer = ["uv", "pip", "install", "--compile-bytecode", "--python", python]
        subprocess.run([*installer, "--quiet", "--requirement", self.manifest], check=True)


FRAMEWORKS = [
    Framework("langgraph", "LangGraph", "langgraph"),
    Framework("openai-agents", "OpenAI Agents SDK", "openai-agents"),
    Framework("pydantic-ai", "Pydantic AI", "pydantic-ai-slim", has_shared_turn_limit=True),
    Framework("google-adk", "Google ADK", "google-adk", has_shared_turn_limit=True),
    Framework("agent-framework", "Microsoft Agent Framework", "agent-framework-core"),
    Framework("strands", "Strands", "strands-agents", has_shared_turn_limit=True),
    Framework("crewai", "CrewAI", "crewai"),
    Framework("llamaindex", "LlamaIndex", "llama-index-core"),
    Framework("mastra", "Mastra", "@mastra/core"),
    Framework("vercel-ai", "Vercel AI SDK", "ai"),
]
