//! Writes audit events to the log, which systemd stores in the journal.

use serde_json::Value;

use super::logic::AuditEvent;

pub fn log_event(audit_event: &AuditEvent) {
    let fields = serde_json::to_value(audit_event).unwrap_or(Value::Null);
    let get_text = |name: &str| fields[name].as_str();
    macro_rules! log_at {
        ($level:ident) => {
            tracing::$level!(
                event = get_text("event"),
                state = get_text("state"),
                trust = fields["trust"]
                    .as_f64()
                    .map(|trust| (trust * 1e3).round() / 1e3),
                keyboard = get_text("keyboard"),
                request = get_text("request"),
                method = get_text("method"),
                model = get_text("model"),
                outcome = get_text("outcome"),
                reason = get_text("reason"),
                "{audit_event}"
            )
        };
    }
    if audit_event.is_warning() {
        log_at!(warn);
    } else {
        log_at!(info);
    }
    #[cfg(windows)]
    if let Err(error) = fed_capture::windows::report_event(&fields.to_string()) {
        tracing::warn!("cannot write to the event log: {error}");
    }
}
