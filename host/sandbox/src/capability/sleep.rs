//! `sleep`: a wait that a restart does not begin again.

use std::sync::Arc;
use std::time::Duration;

use osier_graph::{Digest, Failure, Json};

use super::{bad_request, content};
use crate::calls::{Call, Nature, Performed};
use crate::journal::{CallId, Keep, Reply};
use crate::session::Session;

pub struct Sleep(Duration);

impl Sleep {
    pub fn parse(request: &Json) -> Result<Self, Failure> {
        let duration = request.to::<f64>().ok().and_then(|millis| Duration::try_from_secs_f64(millis / 1000.0).ok());
        let expected = || format!("expected milliseconds, from 0 up, and got {}", request.preview(40));
        duration.map(Self).ok_or_else(|| bad_request("sleep", &expected()))
    }
}

impl Call for Sleep {
    type Permit = ();

    fn content(&self) -> Digest {
        content("sleep", self.0)
    }

    fn summary(&self) -> String {
        format!("sleep {:?}", self.0)
    }

    fn nature(&self) -> Nature {
        Nature::Wait
    }

    fn authorize(&self, _: &Session) -> Result<(), Failure> {
        Ok(())
    }

    async fn perform(self, (): (), session: &Arc<Session>, id: CallId) -> Result<Performed, Failure> {
        let (remaining, entries) = session.journal.lock().sleep(id, self.0);
        if !entries.is_empty() {
            session.task.host.record(entries);
        }
        tokio::time::sleep(remaining).await;
        Ok(Performed::Replied(Reply::new(Json::null(), Keep::Never)))
    }
}
