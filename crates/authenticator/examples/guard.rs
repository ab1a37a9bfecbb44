// Enrols a synthetic user, verifies a genuine and an impostor sample, then detects a
// takeover: cargo run --release -p fed-access --example guard

use fed_access::{Far, Models, Profile, State, Verifier, Watch};
use fed_keystrokes::Synthetic;

fn main() -> Result<(), fed_access::Error> {
    fed_model::claim_threads();
    let users = Synthetic::default().generate().users;
    let (enrolment, genuine) = users[0].split_by_time();
    let impostor = &users[1].samples;

    // The pretrained model. `Models::new` takes a federated one, and keeps a copy for the profile.
    let models = Models::default();
    let (profile, _) = Profile::enrol(enrolment, &models)?;
    let verifier = Verifier::new(profile, &models)?;
    println!(
        "genuine:  {:?}",
        verifier.verify(&genuine[0], Far::default())?
    );
    println!(
        "impostor: {:?}",
        verifier.verify(&impostor[0], Far::default())?
    );

    // `Watch::event` takes raw key events instead.
    let mut watch = Watch::new(verifier)?;
    let mut state = State::Unsure;
    println!(
        "the impostor takes over after {} keys",
        genuine[0].presses.len()
    );
    for &press in genuine[0].presses.iter().chain(&impostor[0].presses) {
        if let Some(decision) = watch.press(press)?.filter(|d| d.state != state) {
            state = decision.state;
            println!("key {}: {state:?}", decision.keys);
        }
    }
    Ok(())
}
