//! The files beside sled's own: the lock, the format, and the witness that tells a damaged store from an old one.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use super::{Error, Result};

pub const FORMAT: u32 = 2;
const WITNESS: &str = "witness";
const CACHE_BYTES: u64 = 16 << 20;

/// The right to use a store. The kernel takes it back when its holder dies.
pub struct Lock {
    pub(super) folder: PathBuf,
    file: File,
}

impl Lock {
    /// Nothing if another process has it.
    pub fn take(folder: &Path) -> io::Result<Option<Self>> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let file = File::open(folder)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { folder: folder.into(), file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Writes to a store that has been deleted or moved still succeed, but the next daemon would not find them.
    pub(super) fn check_in_place(&self) -> Result<()> {
        let inode = |file: fs::Metadata| (file.dev(), file.ino());
        match self.folder.join("db").metadata().and(self.folder.metadata()).map(inode) {
            Ok(found) if found == inode(self.file.metadata()?) => Ok(()),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Err(Error::Removed),
        }
    }
}

/// Opens sled, and the file that it keeps its log in.
pub fn open(folder: &Path) -> Result<(sled::Db, File)> {
    // sled leaves these if it is killed while opening, and then takes them for damage.
    for file in files(folder)?.iter().filter(|file| file.extension().is_some_and(|ending| ending == "generating")) {
        fs::remove_file(file)?;
    }
    // A process that is dying can let go of our lock a moment before sled's, which sled would not wait for.
    File::open(folder.join("db"))?.lock()?;
    let db = sled::Config::new().path(folder).flush_every_ms(None).cache_capacity(CACHE_BYTES).open()?;
    db.flush()?;
    // sled syncs none of what it has just made, not even the snapshot that its log now builds on.
    for path in files(folder)?.iter().map(PathBuf::as_path).chain(folder.ancestors().take(2)) {
        File::open(path)?.sync_all()?;
    }
    Ok((db, File::open(folder.join("db"))?))
}

fn files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

pub fn read_if_there(path: &Path) -> io::Result<Vec<u8>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        read => read,
    }
}

/// Gives a new store its format, and refuses one that this duly cannot read before sled touches it.
pub fn read_format(folder: &Path) -> Result<u32> {
    if !folder.join("db").exists() && !folder.join(WITNESS).exists() {
        write_format(folder)?;
    }
    match String::from_utf8_lossy(&read_if_there(&folder.join("format"))?).trim().parse() {
        Ok(known @ 1..=FORMAT) => Ok(known),
        Ok(newer) if newer > FORMAT => Err(Error::Newer),
        _ => Err(Error::Damaged("its file `format` does not hold the number of a format".into())),
    }
}

/// Overwrites the number in place, which takes no room and which a crash cannot leave half done.
pub fn write_format(folder: &Path) -> io::Result<()> {
    let file = File::options().write(true).create(true).truncate(false).open(folder.join("format"))?;
    file.write_all_at(format!("{FORMAT}\n").as_bytes(), 0)?;
    file.sync_all()
}

/// The number of a commit that was durable. sled takes a damaged log for one that a crash cut short, and opens what
/// comes before the damage, so the number is kept outside it. It needs no sync: an earlier number is still true.
pub struct Witness(File);

impl Witness {
    /// Refuses a store whose last commit is not the one witnessed, or a later one.
    pub fn open(folder: &Path, last: u64) -> Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(folder.join(WITNESS))?;
        let mut bytes = [0; 8];
        file.read_at(&mut bytes, 0)?;
        match u64::from_le_bytes(bytes) {
            seen if seen > last => Err(Error::Damaged(format!("it holds {last} of the {seen} commits made to it"))),
            _ => Ok(Self(file)),
        }
    }

    pub fn record(&self, sequence: u64) -> io::Result<()> {
        self.0.write_all_at(&sequence.to_le_bytes(), 0)
    }
}
