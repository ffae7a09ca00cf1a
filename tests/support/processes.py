"""What the operating system says about processes that a test started."""

import psutil


def descendants(pid):
    return psutil.Process(pid).children(recursive=True)


def alive(process):
    """An orphan that has died stays a zombie where no init reaps it, as in many containers."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def listening(process):
    """The addresses on which it takes TCP connections or UDP packets."""
    return [
        connection.laddr
        for connection in process.net_connections("inet")
        if connection.status in (psutil.CONN_LISTEN, psutil.CONN_NONE)
    ]
