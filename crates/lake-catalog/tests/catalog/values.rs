//! Values that are checked before they reach a database.

use lake_catalog::{CatalogUrl, RetentionWindow, Target};

#[test]
fn a_window_is_whole_days_within_bounds_and_cold_is_at_least_hot() {
    for (hot, cold) in [(1, 1), (7, 90), (3650, 3650)] {
        assert_eq!(RetentionWindow::new(hot, cold).unwrap().cold_days(), cold as u32);
    }
    for (hot, cold, rule) in [(0, 5, "1 to 3650"), (-1, 5, "not -1"), (1, 3651, "not 3651"), (8, 7, "at least")] {
        assert!(RetentionWindow::new(hot, cold).unwrap_err().to_string().contains(rule));
    }
}

#[test]
fn a_name_is_one_that_a_url_can_carry() {
    for refused in [".", "..", "prod/.", "prod/..", "../events"] {
        assert!(refused.parse::<Target>().unwrap_err().to_string().contains("a URL cannot carry it"), "{refused}");
    }
    for accepted in ["...", "prod/.events", "prod/../events"] {
        assert_eq!(accepted.parse::<Target>().unwrap().to_string(), accepted);
    }
}

#[test]
fn a_password_is_in_no_error_and_no_display() {
    for refused in [
        "mysql://user:hunter2@host/db",
        "postgres://user:12/hunter2@host/db",
        "postgres://user:12#hunter2@host/db",
        "postgres://user:12?hunter2@host/db",
        "postgres://host/db?pasword=hunter2",
        "postgres://host/db?sslmode=hunter2",
        "postgres:user:hunter2",
    ] {
        assert!(!format!("{:?}", refused.parse::<CatalogUrl>().unwrap_err()).contains("hunter2"));
    }
    for accepted in ["postgresql://user:hunter2@host:1/db", "postgres://host:1/db?password=hunter2"] {
        let url: CatalogUrl = accepted.parse().unwrap();
        assert_eq!(format!("{url} {url:?}"), "postgres://host:1/db CatalogUrl(postgres://host:1/db)");
    }
    assert_eq!("sqlite:///a%20b/c.db".parse::<CatalogUrl>().unwrap(), CatalogUrl::sqlite("/a b/c.db"));
}
