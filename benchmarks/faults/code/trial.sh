# A trial that says in a journal when it ran: trial.sh X SENT NUMBER [STEPS]. Some take a while, and leave a daemon running.
# With STEPS, it takes so many, and reports a learning curve. Those of different X cross.
# It fails at once without its worker's data, or unless the folder SENT, its job's data, has the NUMBER.
# After SIGUSR1 it saves one more checkpoint, and then hangs.
set -eu
trap 'hangs=1' USR1
x=$1 curve=${4-} run=$$-$EPOCHREALTIME hangs=
note() {
  echo "$1 $NASQ_JOB_ID:$NASQ_TRIAL_ID $NASQ_ATTEMPT $NASQ_RANK $SERVICE $run $EPOCHREALTIME $step" \
    "$architecture $saved_by" >>"$JOURNAL"
}

: <"$DATA"
read -r number <"$2/sent-number"
[[ $number == "$3" ]]
architecture=$NASQ_STAGE-$x saved=$NASQ_CHECKPOINT_DIR/step-$NASQ_RANK step=0 steps=0 saved_by=nobody
[[ ! -e $saved ]] || read -r step saved_by <"$saved"
note start
if [[ $NASQ_STAGE == train ]] || ((x % 7 == 0)); then
  steps=$((2 + x % 4))
  setsid sleep 600 &
fi
steps=${curve:-$steps} score=$((x / 4 + x * 37 % 23))
while ((step < steps)); do
  sleep 0.6
  step=$((step + 1))
  echo "$step $architecture" >"$saved.new"
  mv "$saved.new" "$saved"
  echo "step $step"
  note saved
  if [[ $curve ]]; then
    echo "{\"step\": $step, \"score\": $((score - (steps - step) * (1 + x % 4)))}" >>"$NASQ_METRICS_FILE"
  fi
  if [[ $hangs ]]; then
    note hang
    sleep 3600
  fi
done
[[ $NASQ_RANK != 0 ]] || echo "$architecture $run" >"$NASQ_OUTPUT_DIR/model"
if [[ $NASQ_STAGE == measure ]]; then
  echo "{\"size\": $((x % 5))}"
else
  echo "{\"score\": $score}"
fi >>"$NASQ_METRICS_FILE"
note end
