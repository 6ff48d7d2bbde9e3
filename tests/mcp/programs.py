"""The commands of the programs that package.json installs."""

from pathlib import Path

HERE = Path(__file__).parent
PACKAGES = HERE / "node_modules" / "@modelcontextprotocol"

EVERYTHING = ["node", str(PACKAGES / "server-everything" / "dist" / "index.js")]
FILESYSTEM = ["node", str(PACKAGES / "server-filesystem" / "dist" / "index.js")]
CONFORMANCE = ["node", str(HERE / "conformance.js")]
