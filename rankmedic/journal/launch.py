"""What is known of a folder's last launch, also when its `executor.json` is damaged."""

from rankmedic.errors import DamagedFileError
from rankmedic.journal.store import read_ledger
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import Launch, read_launch


def last_launch(folder: Folder) -> Launch | None:
    try:
        return read_launch(folder)
    except DamagedFileError:
        for log in reversed(read_ledger(folder).runs.values()):
            return Launch(log.opened.world_size, 0, is_local_pool=False, is_rebuilt=True)
        raise
