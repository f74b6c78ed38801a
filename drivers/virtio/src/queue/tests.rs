use super::*;

/// As the device: returns a chain.
fn complete(queue: &Queue, id: u32, len: u32) {
    let index = queue.rings.read::<u16>(queue.used_ring + INDEX);
    queue.rings.write(queue.used_ring + ENTRIES + 8 * usize::from(index % queue.size), [id, len]);
    queue.rings.write(queue.used_ring + INDEX, index.wrapping_add(1));
}

/// As the device: the head and the bytes of the newest chain.
fn newest(queue: &Queue) -> (u16, Vec<u8>) {
    let position =
        queue.rings.read::<u16>(queue.available_ring + INDEX).wrapping_sub(1) % queue.size;
    let head = queue.rings.read::<u16>(queue.available_ring + ENTRIES + 2 * usize::from(position));
    let (mut id, mut bytes) = (head, Vec::new());
    loop {
        let at = usize::from(id) * DESCRIPTOR_LEN;
        let offset =
            usize::try_from(queue.rings.read::<u64>(at) - queue.buffers.bus_address(0)).unwrap();
        let mut piece = vec![0; queue.rings.read::<u32>(at + 8) as usize];
        queue.buffers.copy_out(offset, &mut piece);
        bytes.extend(piece);
        if queue.rings.read::<u16>(at + 12) & NEXT == 0 {
            return (head, bytes);
        }
        id = queue.rings.read(at + 14);
    }
}

#[test]
fn chains_of_any_length_arrive_whole_across_the_index_wrap() {
    let (mut queue, data) = (
        Queue::new(8, 8, 0, DmaMemory::new),
        Vec::from_iter((0..=250).cycle().take(8 * BUFFER_LEN)),
    );
    for len in [60, 2036, 2037, 8 * BUFFER_LEN - 12].into_iter().cycle().take(70_000) {
        assert!(queue.send(&data[..12], &data[12..12 + len]) && queue.publish());
        let (head, bytes) = newest(&queue);
        assert!(bytes == data[..12 + len]);
        complete(&queue, head.into(), 99);
        queue.release(queue.peek().unwrap().unwrap());
    }
    assert!(!queue.send(&data[..12], &data[11..]), "one byte more than the queue holds");
}

#[test]
fn a_buffer_that_was_not_lent_or_was_overfilled_is_an_error() {
    // Of four, number 3 is lent first.
    for (id, len) in [(0, 1), (4, 1), (0x1_0003, 1), (u32::MAX, u32::MAX), (3, 101)] {
        let mut queue = Queue::new(4, 4, 0, DmaMemory::new);
        queue.offer(100);
        complete(&queue, id, len);
        assert_eq!(queue.peek().unwrap_err(), Error::Corrupt);
    }
    let mut queue = Queue::new(4, 4, 0, DmaMemory::new);
    queue.offer(100);
    complete(&queue, 3, 100);
    complete(&queue, 3, 100);
    queue.release(queue.peek().unwrap().unwrap());
    assert_eq!(queue.peek().unwrap_err(), Error::Corrupt);
}

#[test]
fn a_polling_device_is_not_notified_and_a_used_buffer_prevents_sleep() {
    let mut queue = Queue::new(4, 4, 0, DmaMemory::new);
    queue.rings.write(queue.used_ring, NO_NOTIFY);
    assert!(queue.offer(100) && !queue.publish() && queue.enable_interrupt());
    complete(&queue, 3, 1);
    assert!(!queue.enable_interrupt());
}
