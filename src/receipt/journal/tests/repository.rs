use super::*;

const REPOSITORY: &str = "git config --global user.name T; git config --global user.email t@example.com
    git init -qb main; mkdir -p tools/build out; echo 1 >a; echo 1 >tools/build/x; git add .; git commit -qm one; echo 1 >out/o";

fn run_in_repository(fixture: &Fixture) -> Run {
    let run = fixture.run();
    run.journal.set_repository(&Repository::at(&fixture.workspace).unwrap().unwrap());
    run
}

/// Makes a commit, and then replays its changes to the index and the branch through a run.
fn commit(fixture: &Fixture) -> io::Result<(String, Changes)> {
    fixture.outside("cp .git/index ../index; echo 2 >a; git commit -qam two");
    let files = [".git/index", ".git/refs/heads/main"];
    let contents = files.map(|file| fs::read(fixture.workspace.join(file)).unwrap());
    fixture.outside("git reset -q --hard HEAD~; cp ../index .git/index");
    let run = run_in_repository(fixture);
    run.write("a", "2\n")?;
    run.write(".git/objects/unused", "")?;
    files.iter().zip(contents).try_for_each(|(file, content)| run.replace(file, &content))?;
    Ok(run.finish())
}

#[test]
fn a_commit_is_undone_though_the_index_was_refreshed() -> io::Result<()> {
    let fixture = Fixture::new(REPOSITORY);
    let (id, changes) = commit(&fixture)?;
    assert_eq!(listed(&changes), ["Git .git/index", "Git .git/refs/heads/main", "Changed a"]);
    assert_eq!((changes.changed, changes.git), (1, true));
    assert_eq!(fixture.outside("git status -s -uno; git log --format=%s"), "two\none\n");
    let undo = fixture.undo(&id);
    assert_eq!(fixture.outside("git status -s -uno; git log --format=%s"), "one\n");
    fixture.undo(&undo);
    assert_eq!(fixture.outside("git status -s -uno; git log --format=%s"), "two\none\n");
    Ok(())
}

#[test]
fn nothing_of_gits_goes_back_over_later_work() -> io::Result<()> {
    let later = [
        "git commit -q --allow-empty -m three",
        "git switch -qc other",
        "echo 1 >b; git add b",
        "git pack-refs --all",
        "touch .git/index.lock",
    ];
    for script in later {
        let fixture = Fixture::new(REPOSITORY);
        let (id, _) = commit(&fixture)?;
        fixture.outside(script);
        let before = fixture.outside("git show-ref --head; git ls-files -s");
        assert!(
            fixture.left_by_undo(&id).contains(&(".git/".into(), Why::RepositoryChanged)),
            "{script}"
        );
        assert_eq!(fixture.outside("git show-ref --head; git ls-files -s"), before);
    }
    Ok(())
}

#[test]
fn refreshing_the_index_is_no_change() -> io::Result<()> {
    let fixture = Fixture::new(REPOSITORY);
    fixture.outside("cp .git/index ../new; touch -d 2001-01-01 a; GIT_INDEX_FILE=$PWD/../new git status; ! cmp -s ../new .git/index");
    let run = run_in_repository(&fixture);
    run.replace(".git/index", &fs::read(fixture.workspace.join("../new"))?)?;
    assert!(run.finish().1.is_empty());
    Ok(())
}

#[test]
fn a_tracked_directory_is_no_output_whatever_its_name() -> io::Result<()> {
    let fixture = Fixture::new(REPOSITORY);
    let run = run_in_repository(&fixture);
    run.rename("tools", "moved")?;
    run.remove_all("moved/build")?;
    run.remove_all("out")?;
    let (id, changes) = run.finish();
    assert_eq!(
        listed(&changes),
        ["Renamed moved/", "Output out/", "Removed tools/build/", "Removed tools/build/x"]
    );
    fixture.undo(&id);
    assert_eq!(fixture.outside("git status -s"), "");
    Ok(())
}

#[test]
fn a_git_directory_outside_the_workspace_is_covered() -> io::Result<()> {
    let fixture = Fixture::new(REPOSITORY);
    fixture.outside("git init -q --separate-git-dir ../repository");
    let run = run_in_repository(&fixture);
    run.write("../repository/refs/heads/new", &fixture.outside("git rev-parse HEAD"))?;
    run.replace("../repository/HEAD", b"ref: refs/heads/new\n")?;
    fixture.undo(&run.finish().0);
    assert_eq!(fixture.outside("git branch"), "* main\n");
    Ok(())
}
