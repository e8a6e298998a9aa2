-- A job that takes too long is stopped.
EXEC jobs.sp_add_job 'Slow';
EXEC jobs.sp_add_jobstep 'Slow', @command = 'SELECT pg_sleep(600)', @credential_name = 'runner', @target_group_name = 'Shops';
EXEC jobs.sp_start_job 'Slow';
GO

DECLARE @run uniqueidentifier;
WHILE @run IS NULL
BEGIN
    WAITFOR DELAY '00:00:00.100';
    SELECT @run = job_execution_id FROM jobs.job_executions
    WHERE job_name = 'Slow' AND target_database_name IS NOT NULL AND lifecycle = 'InProgress';
END;

EXEC jobs.sp_stop_job @run;

WHILE EXISTS (SELECT * FROM jobs.job_executions WHERE job_execution_id = @run AND is_active = 1)
    WAITFOR DELAY '00:00:00.100';

IF (SELECT lifecycle FROM jobs.job_executions WHERE job_execution_id = @run AND step_id IS NULL) <> 'Canceled'
    THROW 50001, 'The execution should be canceled.', 1;
GO
