"""An example pipeline of two commands. Run it as `rankmedic run deployments/commands.py:build --param root=...`."""

import datetime

from rankmedic import Command


def build(root: str, scheduled_date: datetime.date) -> Command:
    """Compress the night's files, and then store a checksum of each."""
    compress = Command(
        ["gzip", "--stdout", "--no-name", "{input}"],
        logging_dir=f"{root}/logs/{scheduled_date}/compress",
        inputs=f"{root}/raw/{scheduled_date}/*",
        output=f"{root}/compressed/{scheduled_date}/{{name}}.gz",
        stdout=True,
        fetch=True,
    )
    return Command(
        ["sh", "-c", 'sha256sum < "$1"', "sh", "{input}"],
        logging_dir=f"{root}/logs/{scheduled_date}/checksums",
        inputs=f"{root}/compressed/{scheduled_date}/*.gz",
        output=f"{root}/checksums/{scheduled_date}/{{name}}.sha256",
        stdout=True,
        fetch=True,
        depends=compress,
    )
