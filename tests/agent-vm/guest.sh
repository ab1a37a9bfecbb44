#!/bin/bash
# Runs as root in the guest of tests/agent-vm.sh.
set -euo pipefail

password=$(head -c 9 /dev/urandom | base64)
trap '[[ $? == 0 ]] || journalctl --no-pager --lines 60' EXIT

print_step() { echo "== [${SECONDS} s] $*"; }
has_phase() { run_as_user fed-client agent status --json | grep -q "\"phase\":\"$1\""; }
has_event() { journalctl --quiet --output cat --identifier keystroke-agent --grep "\"event\":\"$1\"" >/dev/null; }
is_locked() { [[ $(loginctl show-session "$session" --value --property LockedHint) == yes ]]; }
has_open_keyboard() { find "/proc/$(systemctl show --value --property MainPID keystroke-capture)/fd" -lname '/dev/input/*' | grep -q .; }
fails() { ! "$@"; }

# Runs a command in the user's session.
run_as_user() (
  echo $BASHPID >"/sys/fs/cgroup/user.slice/user-1000.slice/session-$session.scope/cgroup.procs"
  exec setpriv --reuid ana --regid ana --init-groups --reset-env env XDG_RUNTIME_DIR=/run/user/1000 "$@"
)

wait_until() {
  for _ in {1..60}; do
    "$@" && return
    sleep 1
  done
  echo "timeout: $*"
  return 1
}

# answer_prompts COMMAND PROMPT ANSWER...: runs the command as the user, in a terminal.
answer_prompts() {
  local command=$1 transcript=/home/ana/transcript
  shift
  rm -f $transcript
  while (($#)); do
    wait_until grep -qs "$1" $transcript && sleep 1 && echo "$2"
    shift 2
  done | cat - <(wait_until grep -qs 'Script done' $transcript) |
    run_as_user script --quiet --flush --return --command "$command" $transcript
}

set_locked_hint() {
  busctl call org.freedesktop.login1 "/org/freedesktop/login1/session/_3$session" org.freedesktop.login1.Session SetLockedHint b "$1"
}

# Stands in for a desktop, which answers logind's Lock signal by locking and reporting that.
run_desktop() {
  dbus-monitor --system --profile "type=signal,interface=org.freedesktop.login1.Session,member=Lock" |
    while read -r line; do
      [[ $line != *Lock ]] || set_locked_hint true
    done
}

unlock_session() {
  sleep 3
  set_locked_hint false
  wait_until has_phase watching
}

print_step "logging in on a console, and installing the package"
useradd --create-home --uid 1000 ana
echo "ana:$password" | chpasswd
modprobe --all uinput evdev
mkdir -p /run/systemd/system/getty@tty1.service.d
printf '[Service]\nExecStart=\nExecStart=-/sbin/agetty --autologin ana %%I\n' >/run/systemd/system/getty@tty1.service.d/login.conf
systemctl daemon-reload
systemctl restart getty@tty1
wait_until test -S /run/user/1000/bus
session=$(loginctl show-seat seat0 --value --property ActiveSession)
run_desktop &
dpkg --install /root/keystroke-agent.deb
echo FED_AGENT_ENROLL_KEYS=500 >>/etc/keystroke-agent.conf

print_step "nothing is captured before the consent"
run_as_user systemctl --user start keystroke-agent
has_phase stopped
fails run_as_user env XDG_DATA_HOME=/home/ana/other fed-client agent --source evdev --accept-recording

print_step "consent, start and enrolment"
answer_prompts 'fed-client agent consent' 'Type yes' yes Password: "$password"
run_as_user systemctl --user start keystroke-agent
wait_until has_phase awaiting_authentication
answer_prompts 'fed-client agent enroll' Password: "$password"
/root/replay_keys desk 0 0 10
has_event enrolled
has_phase watching
fails is_locked
grep -q 'Recording your typing' /dev/vcs1
run_as_user fed-client agent status

print_step "the user's other processes get no keys"
fails run_as_user head -c 0 /dev/input/event0
fails run_as_user env XDG_DATA_HOME=/home/ana/other fed-client agent --source evdev --accept-recording

print_step "an impostor plugs in a keyboard, and the screen locks"
has_open_keyboard
/root/replay_keys usb 1 0 2
has_event takeover
is_locked
fails has_open_keyboard
unlock_session

print_step "nothing is captured on another console"
busctl call org.freedesktop.login1 /org/freedesktop/login1/seat/seat0 org.freedesktop.login1.Seat SwitchTo u 2
wait_until has_phase inactive
wait_until fails has_open_keyboard
loginctl activate "$session"
wait_until has_phase watching

print_step "a pause needs the password"
fails answer_prompts 'fed-client agent pause' Password: wrong
has_phase watching
answer_prompts 'fed-client agent pause' Password: "$password"
has_phase paused
wait_until fails has_open_keyboard
run_as_user fed-client agent resume

for signal in KILL STOP; do
  print_step "SIG$signal to all its processes locks the screen, and the agent restarts"
  fails is_locked
  run_as_user systemctl --user kill --signal $signal keystroke-agent
  wait_until is_locked
  wait_until has_phase locked
  unlock_session
done

print_step "stopping it locks the screen"
run_as_user systemctl --user stop keystroke-agent
wait_until is_locked
run_as_user systemctl --user start keystroke-agent
unlock_session

print_step "erasure and removal"
answer_prompts 'fed-client agent erase' Password: "$password"
wait_until fails run_as_user systemctl --user --quiet is-active keystroke-agent
[[ ! -e /home/ana/.local/share/keystroke-federation/agent && ! -e /var/lib/keystroke-capture/1000 ]]
fails is_locked
dpkg --purge keystroke-agent
journalctl --quiet --no-pager --output cat --identifier keystroke-agent --identifier keystroke-capture
echo "== all checks passed"
