"""Whom a site's judge knows. Its folder of keys has `judge.key_secret`, and a folder of public keys for each role."""

from dataclasses import dataclass
from pathlib import Path

from rankwatch.client.keys import read_key_pair, read_public_key
from rankwatch.log import log
from rankwatch.records.errors import RankwatchError
from rankwatch.sources.users import uid_of


@dataclass(frozen=True, slots=True)
class Keyring:
    secret_file: Path
    secret: bytes
    nodes: frozenset[bytes]  # may report
    admins: frozenset[bytes]  # may ask about every job, and subscribe
    users: dict[bytes, int]  # may ask about the jobs of that uid

    @classmethod
    def read(cls, folder: Path) -> "Keyring":
        def keys(role: str) -> dict[bytes, str]:
            return {read_public_key(path): path.stem for path in sorted((folder / role).glob("*.key"))}

        secret = read_key_pair(secret_file := folder / "judge.key_secret")[1]
        if not (nodes := keys("nodes")):
            raise RankwatchError(f"cannot find a NAME.key file in {folder / 'nodes'}; put the nodes' public key there")
        users = {}
        for key, name in keys("users").items():
            if (uid := uid_of(name)) is None:
                log.warning("unknown_user", user=name, key="users")  # a deleted account must not stop the judge
            else:
                users[key] = uid
        return cls(secret_file, secret, frozenset(nodes), frozenset(keys("admins")), users)

    @property
    def known(self) -> frozenset[bytes]:
        return self.nodes | self.admins | frozenset(self.users)
