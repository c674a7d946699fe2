use super::*;

/// A function that returns `value`.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn returning(value: u16) -> Vec<u8> {
    let [low, high] = value.to_le_bytes();
    let x86 = vec![0xb8, low, high, 0, 0, 0xc3];
    let arm = [0x5280_0000 | u32::from(value) << 5, 0xd65f_03c0].map(u32::to_le_bytes).concat();
    if cfg!(target_arch = "x86_64") { x86 } else { arm }
}

/// Calls the function from [`returning`] that was installed at `addresses`.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn call(addresses: &Range<usize>) -> u32 {
    crate::runtime::check_thread(kernelsmith_isa::Isa::Interpreter).unwrap();
    let entry = std::ptr::with_exposed_provenance(addresses.start);
    // SAFETY: `returning` makes a function of this type.
    unsafe { std::mem::transmute::<*const u8, extern "C" fn() -> u32>(entry)() }
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[test]
fn code_runs_on_other_threads_while_its_neighbours_come_and_go() {
    let install = |value| Code::new(&returning(value)).unwrap();
    let shared = install(7);
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let shared = &shared;
            scope.spawn(move || {
                for value in thread * 1000..thread * 1000 + 200 {
                    assert_eq!((call(&install(value).addresses), call(&shared.addresses)), (value.into(), 7));
                }
            });
        }
    });
}

/// A pool of `bytes` that takes pages to be of 64 KiB, whatever their size here.
#[cfg(target_os = "linux")]
fn pool_of_large_pages(bytes: usize) -> Pool {
    let page = 64 << 10;
    let start = system::reserve(bytes + page).unwrap().next_multiple_of(page);
    Pool { page, free: std::iter::once(start..start + bytes).collect(), window: 0..0 }
}

#[cfg(target_os = "linux")]
#[test]
fn large_pages_hold_as_many_kernels_as_small_ones() {
    let region = 1 << 20;
    let mut pool = pool_of_large_pages(region);
    assert_eq!(std::iter::from_fn(|| pool.install(&[1]).ok()).count(), region / SLOT_BYTES);
    assert_eq!(Code::new(&[1]).unwrap().bytes(), SLOT_BYTES);
}

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[test]
fn code_keeps_running_while_its_page_takes_in_more() {
    let mut pool = pool_of_large_pages(1 << 20);
    let first = pool.install(&returning(7)).unwrap();
    std::thread::scope(|scope| {
        let installer = scope.spawn(move || {
            let mut live = std::collections::VecDeque::new();
            for value in 0..500 {
                // Some reach into the next page.
                let padding = vec![0; usize::from(value % 5) * SLOT_BYTES];
                live.push_back((pool.install(&[returning(value), padding].concat()).unwrap(), value));
                assert!(live.iter().all(|(slots, value)| call(slots) == u32::from(*value)));
                if live.len() > 8 {
                    pool.free.insert(live.pop_front().unwrap().0);
                }
            }
        });
        while !installer.is_finished() {
            assert_eq!(call(&first), 7);
        }
    });
}

#[test]
fn running_out_is_an_error_and_freed_pages_merge() {
    let region = 1 << 20;
    let mut pool = Pool::new(region).unwrap();
    let live: Vec<_> = std::iter::from_fn(|| pool.install(&[1]).ok()).collect();
    assert_eq!(live.len(), region / live[0].len());
    assert_eq!(pool.install(&[1]).unwrap_err().kind(), io::ErrorKind::OutOfMemory);

    for pages in live.iter().step_by(2).chain(live.iter().skip(1).step_by(2)) {
        pool.free.insert(pages.clone());
    }
    assert_eq!(pool.install(&vec![1; region]).unwrap().len(), region);
}

#[cfg(target_os = "linux")]
#[test]
fn scattered_kernels_keep_few_mappings_and_reuse_their_pages() {
    let mut pool = Pool::new(1 << 28).unwrap();
    let Range { start, end: first_end } = pool.install(&[]).unwrap();
    let slot = first_end - start;
    let mut live = vec![None; 200];
    let mut end = start;
    for step in 0..10_000_usize {
        let random = step.wrapping_mul(2_654_435_761) >> 9;
        let pages = pool.install(&vec![1; 1 + random % 3 * slot]).unwrap();
        end = end.max(pages.end);
        if let Some(old) = live[random % 199].replace(pages) {
            pool.free.insert(old);
        }
    }
    assert!(end - start <= 4 * live.len() * slot, "{} slots touched", (end - start) / slot);

    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let in_pool =
        |line: &&str| (start..end).contains(&usize::from_str_radix(line.split('-').next().unwrap(), 16).unwrap());
    let mappings: Vec<_> = maps.lines().filter(in_pool).collect();
    // Each page that kernels share is a mapping of its own.
    let shared_pages = if pool.page > slot { (end - start) / pool.page } else { 0 };
    assert!(mappings.len() <= 4 + shared_pages, "{mappings:#?}");
    assert!(mappings.iter().all(|line| !line.contains("rwx")), "{mappings:#?}");
}
