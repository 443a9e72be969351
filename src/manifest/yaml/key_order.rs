//! The order in which kustomize prints keys: `_x 9 10 B a a-b a1 a01 a9 a10 aB`.

/// A merge sort, because the order has cycles (`a2`, `a10`, `a1b`) and the standard sort may panic
/// on those.
pub fn sort<K: AsRef<str>, V>(entries: &mut Vec<(K, V)>) {
    if entries.is_sorted_by(|a, b| !precedes(b.0.as_ref(), a.0.as_ref())) {
        return;
    }
    let mut right = entries.split_off(entries.len() / 2);
    sort(entries);
    sort(&mut right);
    let left = std::mem::replace(entries, Vec::with_capacity(entries.len() + right.len()));
    let mut right = right.into_iter().peekable();
    for entry in left {
        entries
            .extend(std::iter::from_fn(|| right.next_if(|next| precedes(next.0.as_ref(), entry.0.as_ref()))));
        entries.push(entry);
    }
    entries.extend(right);
}

fn precedes(a: &str, b: &str) -> bool {
    let Some(((at, x), y)) = a.char_indices().zip(b.chars()).find(|((_, x), y)| x != y) else {
        return a.len() < b.len();
    };
    match (x.is_alphabetic(), y.is_alphabetic()) {
        (true, true) => x < y,
        (false, false) => {
            let within_number = (x == '0' || y == '0')
                && a[..at].bytes().rev().take_while(u8::is_ascii_digit).any(|digit| digit != b'0');
            (digit_run(&a[at..], within_number), x) < (digit_run(&b[at..], within_number), y)
        }
        (_, y_is_letter) => y_is_letter,
    }
}

/// The value and length of the leading digits.
fn digit_run(text: &str, within_number: bool) -> (i64, usize) {
    text.bytes().take_while(u8::is_ascii_digit).fold((within_number.into(), 0), |(value, length), digit| {
        (value.wrapping_mul(10).wrapping_add((digit - b'0').into()), length + 1)
    })
}
