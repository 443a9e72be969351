//! Cookie files, as curl and Git's `http.cookieFile` read them.

use url::Url;

/// The value of the `Cookie` header for a URL. `now` is in seconds since 1970.
pub(super) fn header(file: &str, url: &Url, now: u64) -> Option<String> {
    let host = url.host_str()?;
    let cookies = file.trim_start_matches('\u{feff}').lines().filter_map(|line| {
        let fields: Vec<_> = line.strip_prefix("#HttpOnly_").unwrap_or(line).split('\t').collect();
        let [domain, subdomains, path, secure, expires, name, value] = fields[..] else { return None };
        let domain = domain.trim_start_matches('.').to_ascii_lowercase();
        let below = url.path().strip_prefix(path.trim_end_matches('/'))?;
        let applies = (host == domain || (subdomains == "TRUE" && host.ends_with(&format!(".{domain}"))))
            && (below.is_empty() || below.starts_with('/'))
            && (secure != "TRUE" || url.scheme() == "https")
            && expires.parse().is_ok_and(|end: u64| end == 0 || end > now);
        applies.then(|| format!("{name}={value}"))
    });
    Some(Vec::from_iter(cookies).join("; ")).filter(|header| !header.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_goes_only_where_its_line_says() {
        let file = "# Comment\r\n.git.test\tTRUE\t/\tTRUE\t0\ta\t1\r\n\
                    #HttpOnly_git.test\tFALSE\t/team\tFALSE\t20\tb\t2\n\
                    git.test\tFALSE\t/\tFALSE\t5\texpired\t3\n#git.test\tFALSE\t/\tFALSE\t0\toff\t4";
        for (url, expected) in [
            ("https://git.test/team/r", Some("a=1; b=2")),
            ("https://sub.git.test/team/r", Some("a=1")),
            ("https://git.test/teams", Some("a=1")),
            ("http://git.test/team", Some("b=2")),
            ("https://othergit.test/team", None),
        ] {
            assert_eq!(header(file, &url.parse().unwrap(), 10).as_deref(), expected, "{url}");
        }
    }
}
