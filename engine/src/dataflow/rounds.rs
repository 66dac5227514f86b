//! The timely loop around a [`CollectiveStep`].
//!
//! Chunks wait on their own workers, and only markers of them go to all, so that each worker knows
//! when a replication is complete. The workers then take rounds, whose messages travel on the feedback
//! edge. When those are done, each chunk goes on from its old position with its results.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use timely::dataflow::channels::pact::{Exchange, Pipeline};
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::{ConnectLoop, Enter, Leave, LoopVariable, Operator};
use timely::order::Product;

use super::chunk::{Chunk, Chunks, Content};
use super::cohorts::{Cohorts, Message, Setting, Size};
use super::credit::Credit;
use super::epoch::Share;
use super::position::{InOrder, Position};
use super::wire::Wire;
use crate::Meters;

#[derive(Clone, Serialize, Deserialize)]
struct Marker {
    home: usize,
    position: Position,
    size: Size,
}

pub(super) fn rounds<'scope>(
    chunks: Chunks<'scope>,
    setting: Setting,
    credit_bytes: usize,
    meters: Option<Arc<Meters>>,
) -> Chunks<'scope> {
    let scope = chunks.scope();
    let home = scope.index();
    let workers = scope.peers();
    let unmarked = Rc::new(RefCell::new(VecDeque::new()));
    let own = unmarked.clone();
    let markers = chunks.unary(Pipeline, "Mark", |_, _| {
        move |input, output| {
            input.for_each(|time, chunks: &mut Vec<Chunk>| {
                for chunk in chunks.drain(..) {
                    let size = match &chunk.content {
                        Content::Rows(batch) => {
                            Size::Rows { replication: batch.replication, rows: batch.rows() as u64 }
                        }
                        Content::Failed(_) => Size::Failure,
                        _ => Size::Nothing,
                    };
                    let marker = |to| Wire::new(to, Marker { home, position: chunk.position.clone(), size });
                    output.session(&time).give_container(&mut (0..workers).map(marker).collect::<Vec<_>>());
                    own.borrow_mut().push_back(chunk);
                }
            });
        }
    });

    scope.iterative::<u64, _, _>(|inner| {
        let (feedback, messages) = inner.loop_variable::<Vec<Wire<Message>>>(1);
        let mut builder = OperatorBuilder::new("Rounds".into(), inner);
        let address = builder.operator_info().address;
        let again = inner.worker().activator_for(address.clone());
        let credit = Credit::new(credit_bytes, inner.worker().sync_activator_for(address.to_vec()), meters);
        let mut markers = builder.new_input(markers.enter(inner), Exchange::new(Wire::<Marker>::route));
        let mut messages = builder.new_input(messages, Exchange::new(Wire::<Message>::route));
        let (mut results, results_stream) = builder.new_output::<Vec<Chunk>>();
        let (mut sent, sent_stream) = builder.new_output::<Vec<Wire<Message>>>();
        let ledger = setting.ledger.clone();
        let control = setting.control.clone();
        let mut cohorts = Cohorts::new(setting, credit, home, workers);
        builder.build(|mut capabilities| {
            let mut order = InOrder::new(Share::ALL);
            let mut due = VecDeque::<Marker>::new();
            let mut round = 0;
            move |frontiers| {
                markers.for_each(|_, markers| {
                    markers
                        .drain(..)
                        .for_each(|Wire { message, .. }| order.push(message.position.clone(), message))
                });
                messages.for_each(|_, messages| {
                    messages.drain(..).for_each(|wire| cohorts.receive(wire.message))
                });
                due.extend(std::iter::from_fn(|| order.pop()));
                let [to_results, to_workers] = &capabilities[..] else { return };
                let epoch = to_results.time().outer;
                while let Some(marker) = due.pop_front_if(|marker| marker.position.epoch == epoch) {
                    cohorts.count(
                        marker.size,
                        if marker.home == home { unmarked.borrow_mut().pop_front() } else { None },
                    );
                }
                let has_passed = !frontiers[0].less_equal(&Product::new(epoch, u64::MAX));
                match cohorts.work(has_passed) {
                    Err(error) => control.fail(error),
                    Ok(Some((mut chunks, mut messages))) => {
                        results.activate().give(to_results, &mut chunks);
                        sent.activate().give(&to_workers.delayed(&Product::new(epoch, round)), &mut messages);
                        round += 1;
                        again.activate();
                    }
                    Ok(None) if !has_passed || !cohorts.is_empty() => {}
                    Ok(None) if ledger.last_epoch() == Some(epoch) => capabilities.clear(),
                    Ok(None) => {
                        capabilities
                            .iter_mut()
                            .for_each(|capability| capability.downgrade(&Product::new(epoch + 1, 0)));
                        round = 0;
                        again.activate();
                    }
                }
            }
        });
        sent_stream.connect_loop(feedback);
        results_stream.leave(scope)
    })
}
