use super::*;
use std::os::unix::fs::PermissionsExt;

fn remote(remotes: &Remotes, url: &str) -> Arc<Remote> {
    remotes.get(url, "", Reach::Anywhere, Box::new(|| Box::pin(async { Ok(Credentials::default()) })))
}

#[tokio::test(flavor = "multi_thread")]
async fn clones_are_closed_to_other_users_and_so_are_those_already_there() {
    let cache = tempfile::tempdir().unwrap();
    let (old, foreign) = (cache.path().join(Digest::of_text("old").to_string()), cache.path().join("foreign"));
    for folder in [&old, &foreign] {
        fs::create_dir(folder).and_then(|()| fs::set_permissions(folder, PermissionsExt::from_mode(0o755))).unwrap();
    }
    let remote = remote(&Remotes::new(cache.path().into()), "https://example.com/never-fetched");
    remote.read(|_| Ok(())).await.unwrap();
    let mode = |folder: &PathBuf| folder.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([&remote.cache, &old, &foreign].map(mode), [0o700, 0o700, 0o755]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pack_that_is_cut_short_while_it_is_open_is_an_error() {
    let [origin, folder] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [source, _] = [&origin, &folder].map(|it| Repository::init_bare(it.path()).unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = || std::iter::repeat_with(|| random.u8(..)).take(50_000).collect::<Vec<_>>();
    let (blobs, mut builder) = ([(); 2].map(|()| source.blob(&noise()).unwrap()), source.packbuilder().unwrap());
    blobs.iter().for_each(|id| builder.insert_object(*id, None).unwrap());
    builder.write(&folder.path().join("objects/pack"), 0o644).unwrap();
    let remote = remote(&Remotes::new(origin.path().into()), folder.path().to_str().unwrap());
    remote.read(|history| history.blob(blobs[0], usize::MAX)).await.unwrap();
    let pack = folder.path().join(format!("objects/pack/pack-{}.pack", builder.name().unwrap().unwrap()));
    File::options().write(true).open(pack).unwrap().set_len(100).unwrap();
    for _ in 0..2 {
        assert!(matches!(remote.read(|history| history.blob(blobs[1], usize::MAX)).await, Err(Error::Damaged(_))));
    }
}

#[tokio::test]
async fn a_remote_is_polled_as_often_as_its_most_eager_follower_now_wants() {
    let remote = remote(&Remotes::new("/nonexistent".into()), "/nonexistent");
    let (eager, _patient) = (remote.poll_every(1), remote.poll_every(600));
    assert_eq!(remote.poll_period().as_secs(), 1);
    drop(eager);
    assert_eq!(remote.poll_period().as_secs(), 600);
}
