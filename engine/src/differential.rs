//! The differential dataflow behind windowed aggregates.
//!
//! It has a worker and a thread of its own. So it does not depend on the run's dataflow, and a
//! prepared pipeline that holds one can still move between threads.

use std::cell::RefCell;
use std::rc::Rc;

use arrow::error::ArrowError;
use crossbeam_channel::{Receiver, Sender};
use differential_dataflow::input::Input;
use sortilege_operators::step::StepError;
use sortilege_operators::step::differential::{Change, Differential, Item, Reduce, Update};

struct Handle {
    requests: Sender<(Vec<Update>, u64)>,
    changes: Receiver<Vec<Change>>,
}

pub(crate) fn start(reduce: Reduce) -> Box<dyn Differential> {
    let ((requests, asked), (answer, changes)) =
        (crossbeam_channel::bounded(1), crossbeam_channel::bounded(1));
    // If the thread cannot start, its channels close and `advance` reports that.
    let _ = crate::control::spawn(move || serve(reduce, asked, answer));
    Box::new(Handle { requests, changes })
}

fn serve(reduce: Reduce, requests: Receiver<(Vec<Update>, u64)>, answers: Sender<Vec<Change>>) {
    timely::execute_directly(move |worker| {
        let changes = Rc::new(RefCell::new(Vec::new()));
        let seen = changes.clone();
        let (mut input, probe) = worker.dataflow::<u64, _, _>(|scope| {
            let (input, amounts) = scope.new_collection::<(Vec<u8>, Item), i128>();
            let results = amounts.reduce(move |_, items, output| {
                output.push((
                    reduce(&items.iter().map(|&(item, amount)| (*item, amount)).collect::<Vec<_>>()),
                    1isize,
                ));
            });
            (
                input,
                results
                    .consolidate()
                    .inspect(move |change: &Change| seen.borrow_mut().push(change.clone()))
                    .probe()
                    .0,
            )
        });
        for (updates, end) in requests {
            updates.into_iter().for_each(|(data, time, amount)| input.update_at(data, time, amount));
            input.advance_to(end);
            input.flush();
            worker.step_while(|| probe.less_than(&end));
            if answers.send(changes.take()).is_err() {
                break;
            }
        }
    });
}

impl Differential for Handle {
    fn advance(&mut self, updates: Vec<Update>, end: u64) -> Result<Vec<Change>, StepError> {
        let changes = self.requests.send((updates, end)).ok().and_then(|()| self.changes.recv().ok());
        Ok(changes
            .ok_or_else(|| ArrowError::ComputeError("the thread that keeps the windows has failed".into()))?)
    }
}
