"""The passwords of the tests' users, which follow from their names."""

import base64
import tomllib


def password(name: str) -> str:
    return f"secret of {name}"


def scraper_login(config: str) -> dict[str, str]:
    """The HTTP header of the first user in a configuration who may read the metrics, if there is one."""
    try:
        tables = tomllib.loads(config)
    except tomllib.TOMLDecodeError:
        return {}
    hosts = {"/", *tables.get("virtual_hosts", [])}
    for user in tables.get("user", []):
        if user.get("metrics") or (">" in user.get("manage", []) and hosts <= set(user.get("virtual_hosts", ["/"]))):
            token = base64.b64encode(f"{user['name']}:{password(user['name'])}".encode()).decode()
            return {"Authorization": f"Basic {token}"}
    return {}
