//! Parsing a database's URL.

use tokio_postgres::config::SslMode;

use super::parse;

#[test]
fn a_url_is_read_as_libpq_reads_it_and_shown_without_its_login() {
    for (written, shown) in [
        ("postgres://me:hidden@db/mq", "postgres://db:5432/mq"),
        (" postgresql://me@a:1,[::1]:2,c/mq?password=hidden\n", "postgres://a:1,[::1]:2,c:5432/mq"),
        ("postgres://db/mq?port=6432&target_session_attrs=primary", "postgres://db:6432/mq"),
        ("postgres://a,b/mq?port=1,2", "postgres://a:1,b:2/mq"),
        ("postgres:///mq?host=a,b&port=1", "postgres://a:1,b:1/mq"),
        ("postgres:///mq?host=%2Frun%2Fpostgresql", "postgres:///run/postgresql:5432/mq"),
    ] {
        let url = parse(written).unwrap();
        assert_eq!([url.to_string(), format!("{url:?}")], [shown; 2]);
        assert!(url.login.get_hosts().is_empty());
    }
    let login = parse("postgres://m%40e:a%2F+:b@db/mq?sslmode=require").unwrap().login;
    assert_eq!((login.get_user(), login.get_password()), (Some("m@e"), Some(&b"a/+:b"[..])));
    assert_eq!(login.get_ssl_mode(), SslMode::Require);
}

#[test]
fn keepalives_in_the_url_replace_the_defaults() {
    let login = parse("postgres://localhost/mq?keepalives_idle=40").unwrap().login;
    assert_eq!((login.get_keepalives_idle().as_secs(), login.get_keepalives_retries()), (40, Some(3)));
}

#[test]
fn only_a_database_on_this_machine_goes_unverified_by_default() {
    for (hosts, mode) in [("localhost,127.0.0.1,[::1]", SslMode::Prefer), ("localhost,db", SslMode::Require)]
    {
        let url = parse(&format!("postgres://{hosts}/mq")).unwrap();
        assert_eq!((url.login.get_ssl_mode(), url.verifies_by_default), (mode, mode == SslMode::Require));
    }
}

#[test]
fn a_faulty_url_is_refused_with_the_cause_and_without_its_password() {
    for (written, cause) in [
        ("jdbc:postgresql://db/mq?password=hidden", "begin with postgres://"),
        ("postgres://me:a@hidden@db/mq", "%40"),
        ("postgres://me:a/hidden@db/mq", "%2F"),
        ("postgres://db/mq?password=a@hidden", "%40"),
        ("postgres://db/mq&password=hidden", "begin with one ?"),
        ("postgres://db;password=hidden", "begin with one ?"),
        ("postgres://db/mq?sslrootcert=/ca.pem?password=hidden", "begin with one ?"),
        ("postgres://me:hidden/mq", "`port`"),
        ("postgres://me:hidden@/mq", "names no host"),
        ("postgres://me:hidden@db/mq?ssl=true", "`ssl`"),
        ("postgres://me:hidden@db/mq?sslmode=verify", "verify-full"),
        ("postgres://me:hidden@db/mq?sslmode=verify-ca", "needs sslrootcert"),
        ("postgres://me:hidden@db/mq?sslmode=require&sslrootcert=system", "needs sslmode=verify-full"),
        ("postgres://me:hidden@db/mq?sslrootcert=/missing.pem", "/missing.pem cannot be read"),
        ("postgres://me:hidden@db/mq?sslrootcert=/dev/null", "holds no certificate"),
        ("postgres://me:hidden@db/mq?target_session_attrs=standby", "needs the primary"),
    ] {
        let error = parse(written).unwrap_err();
        assert!(error.contains(cause) && !error.contains("hidden"), "{written}: {error}");
    }
}
