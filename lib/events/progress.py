"""How far each user's processors have got. It is kept beside the events, so any runner can take over."""

from collections.abc import Mapping

from lib.events.store import EventStore

SCHEMA = """
CREATE TABLE IF NOT EXISTS progress (
    user_id TEXT NOT NULL, slug TEXT NOT NULL, stream INTEGER NOT NULL, offset INTEGER NOT NULL,
    PRIMARY KEY (user_id, slug, stream)
) WITHOUT ROWID;
"""

# Never backwards, for the slower of two runners reports too; and never past the end of the stream.
ADVANCE = """
INSERT INTO progress
SELECT :user, :slug, id, min(:offset, (SELECT max(offset) FROM events WHERE stream = id))
FROM streams WHERE project = :project AND path = :path
ON CONFLICT DO UPDATE SET offset = max(offset, excluded.offset)
"""


class Progress:
    def __init__(self, store: EventStore) -> None:
        self._store = store
        store.writer.create(SCHEMA)

    def of(self, project: str, user_id: str, slug: str) -> dict[str, int]:
        """The last handled offset in each stream."""
        sql = """SELECT path, offset FROM progress CROSS JOIN streams ON id = stream
                 WHERE user_id = ? AND slug = ? AND project = ?"""
        return dict(self._store.reader.all(sql, (user_id, slug, project)))

    async def advance(self, project: str, user_id: str, slug: str, offsets: Mapping[str, int]) -> None:
        def change() -> None:
            for path, offset in offsets.items():
                row = {"project": project, "user": user_id, "slug": slug, "path": path, "offset": offset}
                self._store.writer.execute(ADVANCE, row)

        await self._store.commits.apply(change)
