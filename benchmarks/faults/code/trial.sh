# A trial that says in a journal when it ran: trial.sh X. Some take a while, and leave a daemon running.
set -eu
x=$1
note() { echo "$1 $NASQ_JOB_ID $NASQ_TRIAL_ID $NASQ_ATTEMPT $NASQ_RANK $EPOCHREALTIME $step" >>"$JOURNAL"; }

saved=$NASQ_CHECKPOINT_DIR/step-$NASQ_RANK step=0 steps=0
[[ ! -e $saved ]] || read -r step <"$saved"
note start
if [[ $NASQ_STAGE == train ]] || ((x % 7 == 0)); then
  steps=$((2 + x % 4))
  setsid sleep 600 &
fi
while ((step < steps)); do
  sleep 0.6
  step=$((step + 1))
  echo "$step" >"$saved.new"
  mv "$saved.new" "$saved"
  note saved
done
[[ $NASQ_RANK != 0 ]] || echo "$x $NASQ_ATTEMPT" >"$NASQ_OUTPUT_DIR/model"
echo "{\"score\": $((x / 4 + x * 37 % 23))}" >>"$NASQ_METRICS_FILE"
note end
