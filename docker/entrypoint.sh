#!/bin/sh
# A stage's name, or flags alone, go to Luigi. Anything else is run as a command.
set -eu

case "${1:--}" in
    -*) set -- FullPipeline "$@" ;;
esac
case "$1" in
    [[:upper:]]*)
        stage=$1
        shift
        set -- luigi --module tasks "$stage" --work-dir . \
            ${LUIGID_URL:+--scheduler-url "$LUIGID_URL"} "$@"
        ;;
esac
exec "$@"
