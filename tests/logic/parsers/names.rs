use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use fastrand::Rng;
use windlass::{
    agent::expand_all,
    api::{Expression, ImageName, Labels, Operator, parse_allocation_name},
    server::parse_selector,
    tls::{Secrets, Token},
};

use super::{babble, cases, fuzz_text, numbers::survives_writing};

#[test]
fn an_image_name_survives_being_written_and_cannot_leave_its_place_in_a_url() {
    let digest = format!("example.com/a/b:1@sha256:{}", "a".repeat(64));
    fuzz_text(20_000, &["nginx", "team/app:1.2", "localhost:5000/app", "[::1]:80/a_b:C", &digest], |text| {
        let Ok(ImageName { registry, repository, reference }) = text.parse() else { return false };
        let url = format!("{registry}/v2/{repository}/manifests/{reference}");
        assert!(url.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#%@\\".contains(&byte)), "{url}");
        assert!(url.split('/').all(|part| !["", ".", ".."].contains(&part)), "{url}");
        assert!(!registry.contains('/') && !reference.contains('/'));
        survives_writing::<ImageName>(text)
    });
}

#[test]
fn an_allocations_name_gives_back_its_parts() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..cases(5000) {
        let (job, instance, run) = (babble(&mut rng, &["a", "-", "1", "."], 6), rng.u32(..), rng.u32(..));
        assert_eq!(parse_allocation_name(&format!("{job}-{instance}-{run}")), Some((&*job, instance, run)));
    }
}

#[test]
fn a_token_keeps_its_claims_and_no_other_text_passes_for_it() {
    let secrets = Secrets::generate().unwrap();
    let labels = Labels::from([("tier".into(), "gold".into())]);
    let minted = Token::mint(&secrets, Duration::from_secs(86_400), Some("gpu".into()), labels.clone()).unwrap();
    assert_eq!(minted.verify(&secrets, "gpu").unwrap().labels, labels);
    fuzz_text(5000, &[minted.expose()], |text| {
        let Ok(token) = text.parse::<Token>() else { return false };
        assert_eq!(token.verify(&secrets, "gpu").is_ok(), text.trim() == minted.expose());
        true
    });
}

/// Writes a rule in any of its forms, with spaces wherever they may stand.
fn spell(rng: &mut Rng, Expression { key, operator, values }: &Expression) -> String {
    let list = values.join(if rng.bool() { "," } else { " , " });
    let words: &[&str] = match (operator, values.len(), rng.u8(..3)) {
        (Operator::Exists, ..) => &[key],
        (Operator::DoesNotExist, ..) => &["!", key],
        (Operator::Gt, ..) => &[key, ">", &list],
        (Operator::Lt, ..) => &[key, "<", &list],
        (Operator::In, 1, 0) => &[key, "=", &list],
        (Operator::In, 1, 1) => &[key, "==", &list],
        (Operator::In, ..) => &[key, " in", "(", &list, ")"],
        (Operator::NotIn, 1, 0) => &[key, "!=", &list],
        (Operator::NotIn, ..) => &[key, " notin", "(", &list, ")"],
    };
    words.iter().map(|word| babble(rng, &[" "], 1) + word).collect()
}

fn survives_spelling(rng: &mut Rng, rules: &[Expression]) {
    let text = rules.iter().map(|rule| spell(rng, rule)).collect::<Vec<_>>().join(",");
    assert_eq!(parse_selector(Some(&text)).ok().as_deref(), Some(rules), "{text}");
}

#[test]
fn a_selector_means_the_same_however_it_is_spelled() {
    use Operator::*;
    let mut rng = Rng::with_seed(2);
    for _ in 0..cases(500) {
        let mut rule = |_| {
            let (operator, most) =
                [(In, 3), (NotIn, 3), (Gt, 1), (Lt, 1), (Exists, 0), (DoesNotExist, 0)][rng.usize(..6)];
            let values =
                (0..rng.usize(most.min(1)..=most)).map(|_| babble(&mut rng, &["in", "1", "-", "."], 2)).collect();
            Expression { key: rng.choice(["a", "in", "notin", "x.io/b-c"]).unwrap().into(), operator, values }
        };
        let rules: Vec<_> = (0..4).map(&mut rule).collect();
        survives_spelling(&mut rng, &rules);
    }
    fuzz_text(2000, &["a=b, x.io/c notin (d, e),!f,g,h!=,i>3,j==k", "a in (b)"], |text| {
        parse_selector(Some(text)).map(|rules| survives_spelling(&mut rng, &rules)).is_ok()
    });
}

/// Kubernetes' rules, a character at a time.
fn expand_slowly(text: &str, variables: &BTreeMap<String, Bytes>) -> Vec<u8> {
    let (mut rest, mut result) = (text.as_bytes(), Vec::new());
    while !rest.is_empty() {
        let (meaning, length) = match (rest, rest.iter().position(|byte| *byte == b')')) {
            ([b'$', b'$', ..], _) => (&rest[..1], 2),
            ([b'$', b'(', ..], Some(end)) => {
                let value = variables.get(str::from_utf8(&rest[2..end]).unwrap());
                (value.map_or(&rest[..=end], |value| value), end + 1)
            }
            _ => (&rest[..1], 1),
        };
        result.extend(meaning);
        rest = &rest[length..];
    }
    result
}

#[test]
fn variables_expand_as_a_slow_reading_of_the_rules_says() {
    let variables = [("A", "1"), ("B", "$(A)"), ("é", "$$"), ("", "nameless")];
    let variables = BTreeMap::from(variables.map(|(name, value)| (name.to_owned(), Bytes::from(value))));
    fuzz_text(10_000, &["$(A)-$(B)", "$$(A) $$$(é) $$", "$A ${A} $(A $($(A)) $()"], |text| {
        let expected = (!text.contains('\0')).then(|| vec![Bytes::from(expand_slowly(text, &variables))]);
        assert_eq!(expand_all([&text.to_owned()], &variables).ok(), expected);
        expected.is_some()
    });
}
