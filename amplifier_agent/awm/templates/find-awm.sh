# Runs awm by whichever name this machine has it.
run_awm() {
    if command -v awm >/dev/null 2>&1; then
        awm "$@"
    else
        "${AWM_EXECUTABLE:-amplifier-agent}" awm "$@"
    fi
}
