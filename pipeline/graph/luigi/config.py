"""Luigi options that make a bare command work. The user's config and flags override them."""

import logging
import sys

from luigi.configuration import get_config

from vqaflow.pipeline.console import configure_logging, log
from vqaflow.pipeline.errors import USER_ERRORS

DEFAULT_OPTIONS = {
    "core": {
        "log_level": "WARNING",
        "no_lock": "true",  # a second run waits for each artifact's lock, then reuses the artifact
    },
    # Another run may force an input while a stage reads it. The next run finds what is stale.
    "worker": {"check_unfulfilled_deps": "false"},
    # By default, Luigi exits with 0 in all these cases.
    "retcode": dict.fromkeys(
        ["task_failed", "missing_data", "already_running", "scheduling_error", "not_run"], "1"
    ),
}
SCHEDULER_FLAGS = ("--scheduler-host", "--scheduler-port", "--scheduler-url")
SCHEDULER_OPTIONS = [
    f"{prefix}scheduler_{part}" for prefix in ("", "default_") for part in ("host", "port", "url")
]


def configure_luigi() -> None:
    """Set the options that the user has not set, and enable vqaflow's log."""
    config = get_config()
    defaults = {section: dict(options) for section, options in DEFAULT_OPTIONS.items()}
    has_scheduler_flag = any(argument.startswith(SCHEDULER_FLAGS) for argument in sys.argv)
    has_scheduler_option = any(config.has_option("core", name) for name in SCHEDULER_OPTIONS)
    if not (has_scheduler_flag or has_scheduler_option):
        defaults["core"]["local_scheduler"] = "true"
    for section, options in defaults.items():
        for option, value in options.items():
            if not config.has_option(section, option):
                config.set(section, option, value)
    logging.getLogger("luigi-interface").addFilter(_filter_user_errors)
    configure_logging()


def _filter_user_errors(record: logging.LogRecord) -> bool:
    """Replace Luigi's traceback of a user error with a one-line message."""
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, USER_ERRORS):
        log.error("error: %s", error)
        return False
    return True
