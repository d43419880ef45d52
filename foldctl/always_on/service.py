"""Setting up the login service with the settings in force, and taking it away."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from foldctl import home, server
from foldctl.always_on import environment, managers, records
from foldctl.always_on.records import Service
from sessions.errors import Refused


def enter_folder() -> None:
    """Have this process use the service's data folder and settings, where its shell has no others."""
    if kept := records.service():
        os.environ["FOLDCTL_HOME"] = os.environ.get("FOLDCTL_HOME") or str(kept.folder)
    if kept := records.service_here():
        os.environ.update(kept.env | environment.settings_in(os.environ, Path.cwd()))


def adopt(service: Service) -> None:
    """Have this process open the store that the service does."""
    for name in filter(environment.is_setting, list(os.environ)):
        del os.environ[name]
    kept = records.service()
    dropped = [name for name in kept.env if name.startswith(home.SHARED)] if kept else []
    os.environ.update(dict.fromkeys(dropped, "") | service.env)  # a missing one would be taken from the record


def wanted(shell: Mapping[str, str], port: int | None) -> Service:
    """Returns the service to set up. A setting stays in force until a shell gives it another value, or an empty one."""
    kept = records.service()
    if kept and not records.service_here():
        raise Refused(f"foldctl is enabled with its data in {kept.folder}. Run `foldctl disable` first.")
    merged = _in_force(kept) | environment.settings_in(shell, Path.cwd()) | {"FOLDCTL_HOME": str(home.folder())}
    env = {name: value for name, value in sorted(merged.items()) if value}
    keys = (kept.keys if kept and kept.env == env else {}) | environment.key_hashes(shell)
    return Service(port or _port(kept), env, {name: hashed for name, hashed in keys.items() if hashed})


def _port(kept: Service | None) -> int:
    if kept:
        return kept.port
    return server.last_port() if home.is_running() else server.free_port()


def _in_force(kept: Service | None) -> dict[str, str]:
    settings = kept.env if kept else {}
    if not home.is_running():
        return settings
    try:
        process = psutil.Process(home.server_pid())
        running = environment.settings_in(process.environ(), Path(process.cwd()))
    except psutil.Error:
        raise Refused("The running server's settings cannot be read. Run `foldctl stop`, then try again.") from None
    return {name: value for name, value in (settings | running).items() if value} | {"FOLDCTL_HOME": str(home.folder())}


def is_installed(service: Service) -> bool:
    return records.service() == service and managers.for_system().has(server.service_command())


def needs_restart(service: Service) -> bool:
    """Whether the server must restart. One that already has these settings is left running."""
    if home.is_supervised() and not is_installed(service):
        return True
    differs = home.address() != service.address or _in_force(records.service()) != service.env
    return home.is_running() and (differs or home.is_stopped())


def install(service: Service) -> bool:
    """Returns, once a server answers, whether the system's service manager started it."""
    is_first = records.service() is None
    is_held = home.is_running() or home.is_supervised()
    if not (is_held and server.last_port() == service.port):
        server.check_free(service.port)
    if needs_restart(service) and not server.stop():
        with home.lock("serve"), home.lock("service"):
            pass  # its last stream has ended
    try:
        with home.lock("start"):
            home.set_stopped(False)
            records.save(home.service_record(), service)
            if not home.is_supervised():
                managers.for_system().install(server.service_command())
            return server.start_service(service)
    except (Refused, OSError) as error:
        if is_first:
            remove()
        raise Refused(f"The login service was not set up, and no agent's settings were changed. {error}") from None


def is_folder_missing() -> bool:
    """Whether the service's data folder is gone. Asking `home` for it would make a new one."""
    kept = records.service()
    return kept is not None and not kept.folder.is_dir()


def remove() -> bool:
    """Returns whether the server has ended; if not, it is letting its streams finish."""
    ended = True
    has_folder = not is_folder_missing()
    if has_folder:
        with suppress(Refused):  # it is down already
            ended = server.stop()
    managers.for_system().uninstall()
    with suppress(FileNotFoundError, NotADirectoryError):
        home.service_record().unlink()
    if ended and has_folder:
        home.set_stopped(False)  # an agent under `foldctl run` may start a server of its own again
    return ended
