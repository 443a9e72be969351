//! Joins the shares that key groups hold, by Shamir's scheme over the field of AES.

use zeroize::Zeroizing;

/// A share is one point for each byte of the secret, followed by the points' common x.
pub fn combine(shares: &[Zeroizing<Vec<u8>>]) -> Option<Zeroizing<Vec<u8>>> {
    let points: Vec<_> = shares.iter().map(|share| share.split_last()).collect::<Option<_>>()?;
    let mut secret = Zeroizing::new(vec![0; points.first()?.1.len()]);
    for (index, &(&x, ys)) in points.iter().enumerate() {
        let mut weight = 1;
        for (_, &(&other, others)) in points.iter().enumerate().filter(|(at, _)| *at != index) {
            if other == x || others.len() != ys.len() {
                return None;
            }
            weight = multiply(weight, multiply(other, invert(other ^ x)));
        }
        secret.iter_mut().zip(ys).for_each(|(byte, &y)| *byte ^= multiply(y, weight));
    }
    Some(secret)
}

/// Takes the same time for all values.
fn multiply(a: u8, b: u8) -> u8 {
    (0..8).rev().fold(0, |product: u8, bit| {
        (product << 1) ^ (0x1b & (product >> 7).wrapping_neg()) ^ (a & (b >> bit & 1).wrapping_neg())
    })
}

/// `a` to the power of 254.
fn invert(a: u8) -> u8 {
    let power_127 = (0..6).fold(a, |power, _| multiply(multiply(power, power), a));
    multiply(power_127, power_127)
}
