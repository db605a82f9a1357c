# The name awm comes last: it may still belong to the original program, which has no hooks.
run_awm() {
    if command -v "${AWM_EXECUTABLE:-amplifier-agent}" >/dev/null 2>&1; then
        "${AWM_EXECUTABLE:-amplifier-agent}" awm "$@"
    else
        awm "$@"
    fi
}
