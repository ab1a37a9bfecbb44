//! The paper's t-SNE plot: a 2-D projection of the embeddings of nine users' samples.

use std::cmp::Reverse;

use anyhow::Result;
use fed_keystrokes::{Corpus, Sample};
use fed_model::Model;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const USER_COUNT: usize = 9;
const MAX_SAMPLES_PER_USER: usize = 40;
const PERPLEXITY: usize = 20;

/// Each user's name and points.
pub type Projection = Vec<(String, Vec<(f64, f64)>)>;

/// Projects the embedding layer's output, averaged over tokens.
pub fn project_embedding_layer(model: &Model, test: &Corpus) -> Result<Projection> {
    let width = model.get_token_width();
    let mean = |tokens: Vec<f32>| {
        let inverse_token_count = width as f32 / tokens.len() as f32;
        (0..width)
            .map(|axis| tokens[axis..].iter().step_by(width).sum::<f32>() * inverse_token_count)
            .collect()
    };
    project_samples(test, |samples| {
        Ok(model.embed_tokens(samples)?.into_iter().map(mean).collect())
    })
}

/// Projects the model's output embeddings.
pub fn project_embeddings(model: &Model, test: &Corpus) -> Result<Projection> {
    project_samples(test, |samples| {
        Ok(model
            .embed_samples(samples)?
            .into_iter()
            .map(|embedding| embedding.vector)
            .collect())
    })
}

/// Projects the users with the most test samples. The result is empty if there are too few samples.
fn project_samples(
    test: &Corpus,
    embed: impl Fn(&[&Sample]) -> Result<Vec<Vec<f32>>>,
) -> Result<Projection> {
    let mut users: Vec<_> = test.users.iter().collect();
    users.sort_by_key(|user| Reverse(user.samples.len()));
    users.truncate(USER_COUNT);
    let samples: Vec<&Sample> = users
        .iter()
        .flat_map(|user| user.samples.iter().take(MAX_SAMPLES_PER_USER))
        .collect();
    let perplexity = PERPLEXITY.min((samples.len() - 1) / 3);
    if perplexity < 2 {
        return Ok(Projection::new());
    }
    let vectors = embed(&samples)?;
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let initial_embedding: Vec<f32> = (0..2 * samples.len())
        .map(|_| rng.random_range(-1e-4..1e-4))
        .collect();
    let distance = |a: &Vec<f32>, b: &Vec<f32>| {
        a.iter()
            .zip(b)
            .map(|(a, b)| (a - b).powi(2))
            .sum::<f32>()
            .sqrt()
    };
    // The library's parallel sums would make the projection depend on the number of threads.
    let projection = rayon::ThreadPoolBuilder::new()
        .num_threads(1)
        .build()?
        .install(|| {
            let mut tsne = bhtsne::tSNE::<f32, _>::new(&vectors);
            tsne.perplexity(perplexity as f32)
                .initial_embedding(initial_embedding)
                .barnes_hut(0.2, distance)
                .embedding()
        });
    let mut points = projection
        .chunks(2)
        .map(|point| (f64::from(point[0]), f64::from(point[1])));
    let collect_user_points = |user: &fed_keystrokes::User| {
        (
            user.name.clone(),
            points
                .by_ref()
                .take(user.samples.len().min(MAX_SAMPLES_PER_USER))
                .collect(),
        )
    };
    Ok(users.into_iter().map(collect_user_points).collect())
}

#[cfg(test)]
mod tests {
    use fed_keystrokes::Synthetic;

    use super::*;

    #[test]
    fn projection_is_deterministic_and_preserves_clusters() {
        let test = Synthetic {
            users: 3,
            samples_per_user: 6..=6,
            ..Synthetic::default()
        }
        .generate();
        let clustered = |samples: &[&Sample]| {
            Ok((0..samples.len())
                .map(|index| {
                    vec![
                        (index / 6) as f32 * 20.0,
                        (index as f32).sin(),
                        (index as f32).sqrt(),
                    ]
                })
                .collect())
        };
        let projection = project_samples(&test, clustered).unwrap();
        assert_eq!(projection, project_samples(&test, clustered).unwrap());
        let points: Vec<_> = projection
            .iter()
            .flat_map(|(name, points)| points.iter().map(move |point| (name, point)))
            .collect();
        assert_eq!(points.len(), 18);
        for &(name, &(x, y)) in &points {
            let distance_to = |(a, b): &(f64, f64)| (a - x).hypot(b - y);
            let others = points.iter().filter(|(_, point)| distance_to(point) > 0.0);
            assert_eq!(
                others
                    .min_by(|a, b| distance_to(a.1).total_cmp(&distance_to(b.1)))
                    .unwrap()
                    .0,
                name
            );
        }
    }
}
