"""LlamaIndex: two sessions that first use a new database concurrently both create its table, and one fails.

Install llama-index-core, and run this file. It exits with status 1 if the bug is present.
"""

import asyncio
import sys
from tempfile import TemporaryDirectory

from llama_index.core.memory import Memory

ATTEMPT_COUNT = 20


async def open_two_sessions() -> list[BaseException]:
    """Reads two sessions of a new database concurrently, and returns their errors."""
    with TemporaryDirectory() as directory:
        uri = f"sqlite+aiosqlite:///{directory}/memory.db"
        memories = [Memory.from_defaults(name, async_database_uri=uri) for name in ("session-1", "session-2")]
        results = await asyncio.gather(*(memory.aget_all() for memory in memories), return_exceptions=True)
    return [result for result in results if isinstance(result, BaseException)]


errors = [error for _ in range(ATTEMPT_COUNT) for error in asyncio.run(open_two_sessions())]
if errors:
    sys.exit(f"BUG: {len(errors)} of {ATTEMPT_COUNT} attempts failed: {str(errors[0]).splitlines()[0]}")
