-- A job that makes a table in each shop. It is safe to run again.
EXEC jobs.sp_add_job @job_name = 'AddOrders', @description = 'Makes the table of orders';

EXEC jobs.sp_add_jobstep @job_name = 'AddOrders',
    @command = N'CREATE TABLE IF NOT EXISTS orders (id int PRIMARY KEY, state text DEFAULT ''new'');
                 INSERT INTO orders (id) VALUES (1), (2) ON CONFLICT DO NOTHING;',
    @credential_name = 'runner',
    @target_group_name = 'Shops',
    @retry_attempts = 0;
GO

SELECT j.job_name, j.job_version, s.step_name, s.command
FROM jobs.jobs AS j JOIN jobs.jobsteps AS s ON s.job_id = j.job_id AND s.job_version = j.job_version;

DECLARE @run uniqueidentifier, @lifecycle nvarchar(50);
EXEC jobs.sp_start_job 'AddOrders', @job_execution_id = @run OUTPUT;

WHILE EXISTS (SELECT 1 FROM jobs.job_executions WHERE job_execution_id = @run AND is_active = 1)
    WAITFOR DELAY '00:00:00.100';

SELECT @lifecycle = lifecycle FROM jobs.job_executions WHERE job_execution_id = @run AND step_id IS NULL;
IF @lifecycle = 'Succeeded'
    PRINT 'The table is deployed.';
ELSE
    RAISERROR ('The deployment ended as %s.', 16, 1, @lifecycle);
GO
