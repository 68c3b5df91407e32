//! `schedule import`.

use super::shell::check;

#[test]
fn a_changed_line_is_refused_until_it_is_to_replace_its_old_schedule() {
    check(
        r"$ printf '0 1 1 1 * archive /a\n0 2 1 1 * tidy --all\n@yearly report\n' | duly schedule import > /dev/null 2>&1
          $ duly schedule pause $(duly schedule ls | grep -o 'archive-[0-9a-f]*')
          Paused…
          $ printf '30 1 1 1 * archive /a\n0 2 1 1 * tidy --some\n' > new; duly schedule import new; echo $?
          …new:1: not taken: …archive-…0 1 1 1 *…--replace…
          new:2: not taken: …tidy-…--replace…
          1
          $ duly schedule import new --replace --dry-run > /dev/null 2>&1; duly schedule ls
          NAME…
          archive-… 0 1 1 1 * paused archive /a
          report-…
          tidy-… tidy --all
          $ duly schedule import new --replace
          …1 replaces archive-…no line here…report-…
          $ duly schedule ls; duly schedule ls | wc -l
          NAME…
          archive-… 30 1 1 1 * paused archive /a
          report-…
          tidy-… tidy --some
          4
          $ echo '45 1 1 1 * archive /a' | duly schedule import --keep-both > /dev/null 2>&1; duly schedule ls | grep -c archive
          2",
    );
}

#[test]
fn a_moved_line_is_refused_even_if_a_new_line_has_taken_its_old_times() {
    check(
        r"$ echo '0 1 1 1 * archive /a' | duly schedule import > /dev/null 2>&1
          $ printf '0 1 1 1 * archive /b\n0 2 1 1 * archive /a\n' > new; duly schedule import new 2>&1 | grep 'not taken'
          new:2: not taken: …archive /a…
          $ duly schedule ls | grep -o 'archive /.' | sort
          archive /a
          archive /b",
    );
}

#[test]
fn importing_again_does_not_undo_a_change_to_a_schedule() {
    check(
        r"$ echo '@yearly report' > tab; duly schedule import tab > /dev/null 2>&1
          $ duly schedule add $(duly schedule ls | grep -o 'report-[0-9a-f]*') @monthly --within 5h -- report 2> /dev/null
          $ duly schedule import tab; echo $?; duly schedule ls
          …tab:1: not taken: …report-…--replace…
          1
          NAME…@monthly…
          $ duly schedule import tab --replace > /dev/null 2>&1; duly schedule ls
          NAME…@yearly…",
    );
}

#[test]
fn a_line_that_names_any_user_points_to_system() {
    check(
        r"$ printf '@daily nobody /bin/echo hi\n@daily root sweep\n@daily sync /tmp\n' > tab; duly schedule import -n tab; echo $?
          …3 new sync-…tab:1: not taken: …user nobody…--system
          tab:2: not taken: …user root…--system
          …1",
    );
}

#[test]
fn a_line_from_cronie_runs_with_the_systems_programs_on_its_path() {
    check(
        r#"$ echo '-~ 3 1 1 * -n echo $PATH | tr : " "' | duly schedule import > /dev/null 2>&1
           $ duly logs --stdout $(duly schedule run --wait $(duly schedule ls | tail -1 | cut -d' ' -f1))
           …/usr/sbin…"#,
    );
}
